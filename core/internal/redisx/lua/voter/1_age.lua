-- The files of this folder take the place of the queue in the script of a voter:
-- one server of a redlock. There `grace` is MaxTTL, so a server that may have
-- forgotten a lock gives no vote until that lock has run out.
--
-- A server that is back from a snapshot has a state that looks whole, so its run
-- id is compared too, more often than it could restart. Where INFO is refused, a
-- name from the first client stands in. The server key is "checked name".

local server_key = KEYS[1]:match('^.*:') .. 'server'
local checked, server = (call('GET', server_key) or ''):match('^(%d+) (.*)$')
if not server or math.abs(now - checked) >= (server:byte() == 63 and 60000 or 2) then -- 63 is ?
  local info = redis.pcall('INFO', 'server')
  local at = type(info) == 'string' and info:find('run_id:', 1, true)
  local name = at and info:match('%x*', at + 7) or server or '?' .. ARGV[1]:sub(41)
  if server and name ~= server then
    born, paused_until, paused = math.max(now, born + 1), math.max(paused_until, now + grace), true
    reply[1] = struct.pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until)
    call('SET', KEYS[1], reply[1])
  end
  server = name
  call('SET', server_key, format('%.0f ', now) .. name)
end

if born <= now and now < born + grace and paused_until < born + grace then
  paused_until, paused = born + grace, true -- the pause was set by a client with a shorter MaxTTL
  reply[1] = struct.pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until)
end
reply[1] = reply[1] .. server
