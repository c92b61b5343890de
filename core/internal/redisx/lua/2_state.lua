local format, max, pack, unpack_struct = string.format, math.max, struct.pack, struct.unpack
local FORMAT, STATE = 1, '<Bddddd'
local SHORTEST_GAP, GAPS_KEPT = 15e3, 3e6 -- µs: far less than any failover, and twice the grace

local clock = call('TIME')
local micros = clock[1] * 1e6 + clock[2]
local now = (micros - micros % 1000) / 1000
local ttl = ARGV[3] + 0

-- The state shows when the server has forgotten something. `born` names one
-- unbroken history, and `counter` rises with every call, so after a flush,
-- restart or stale promotion they fall short of what some client has seen.
local born, counter, paused_until, longest, longest_until, gaps = 0, 0, 0, 0, 0, ''
if values[1] then
  local version, rest
  version, born, counter, paused_until, longest, longest_until, rest = unpack_struct(STATE, values[1])
  if version ~= FORMAT then
    return redis.error_reply('ERR ' .. KEYS[1] .. ' is not in the format of this version of Pawl')
  end
  if rest <= #values[1] then gaps = values[1]:sub(rest) end
end

-- `grace` is the shortest pause after a loss, and `floor` a grant made elsewhere.
local known_born, known_counter, known_longest, grace, floor = unpack_struct('<ddddd', ARGV[1])
local forgot = born == 0 or born < known_born or (born == known_born and counter < known_counter)

-- A client that knows less may have called first, and moved the counter on. So
-- the recent gaps in the counter are kept, as pairs of their ends: a value that
-- lies inside one is from a history that was lost.
for at = #gaps - 15, 1, -16 do
  local from, to = unpack_struct('<dd', gaps, at)
  if known_counter > from then
    forgot = forgot or (born == known_born and known_counter < to)
    break
  end
end

-- The clock keeps grants rising when the counter is lost, and the counter when
-- the clock steps back.
local previous = counter
counter = max(counter + 1, known_counter + 1, floor + 1, micros)

if forgot then
  born, paused_until, gaps = max(now, known_born + 1), max(paused_until, now + grace), ''
elseif counter - previous > SHORTEST_GAP then
  gaps = gaps .. pack('<dd', previous, counter)
end
while gaps ~= '' and unpack_struct('<d', gaps, 9) < counter - GAPS_KEPT do
  gaps = gaps:sub(17)
end
if known_born ~= 0 and known_born ~= born then
  -- A client that has been idle can only guess that others use its own lease.
  paused_until = max(paused_until, math.min(born, now) + max(known_longest, ttl))
end
local paused = now < paused_until
if not paused then paused_until = 0 end -- or a clock that steps back would bring it back

-- Every lease ends by `longest_until`. A shorter one takes over only once the
-- longest has missed a renewal, and would end first.
local longest_left = longest_until - now
if ttl > longest or (ttl > 0 and longest_left < ttl and longest_left < longest / 2) then longest = ttl end
if ttl > longest_left then longest_until = now + ttl end

-- The state is always written, so that a WAIT behind it covers all that it has read.
local reply = { pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until), counter, now }
local full = redis.pcall('SET', KEYS[1], reply[1] .. gaps).err
if full then
  -- Past maxmemory, a script may write on once it has made a write that cannot
  -- grow. Locks can then be kept and freed, though no new ones are taken.
  call('PERSIST', KEYS[1])
  call('SET', KEYS[1], reply[1] .. gaps)
end
