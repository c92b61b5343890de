-- Votes on free keys, and renews or writes back plain strings.
--
-- A bid proposes its own grant, so that servers can give the same one and need no
-- write-back. A proposal stands if it is past every earlier grant and the clock,
-- as the server's own number would be. It may lead the clock only a little, since
-- the lead comes off MaxTTL after a loss of data, and off the gap after a rollback.

local WRITE_BACK = 119 -- w
local MAX_LEAD = 10e3 -- µs; twice the lead in redlock/attempt.go
local must_pass = max(previous, known_counter, micros)

local slow, own_grant, highest = {}, nil, counter
for n = 1, #left do
  local i = left[n]
  local letter, value, entry, done = byte(letters, i), values[i + 1], arguments[i + 3], false
  local space = entry:find(' ', 1, true)
  if letter == TRY and not (paused or full) then
    local proposal = entry:sub(1, space - 1) + 0
    if proposal > must_pass and proposal <= micros + MAX_LEAD then
      highest = max(highest, proposal)
    else
      own_grant = own_grant or format('%.0f', counter)
      entry = own_grant .. entry:sub(space)
      arguments[i + 3] = entry
      say(i, 'granted', counter) -- unless the full vote says otherwise
    end
    done = not value and call('SET', keys[i + 1], entry, 'NX', 'PX', arguments[3])
  elseif (letter == RENEW or letter == WRITE_BACK) and value and value:sub(space) == entry:sub(space) then
    -- The counter has already passed the agreed grant, as the client's floor.
    done = call('SET', keys[i + 1], entry, 'XX', 'PX', arguments[3])
  end
  if not done then slow[#slow + 1] = i end
end

if highest > counter then
  counter = highest
  local state = pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until)
  call('SET', keys[1], state .. gaps)
  reply[1], reply[2] = state .. server, counter
end
if not slow[1] then
  return reply
end
