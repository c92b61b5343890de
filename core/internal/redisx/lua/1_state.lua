-- The files of this folder, joined in order, are one script. It runs a batch of
-- operations, each with one letter, one key and one argument.
--
--   KEYS[1]  the state of the zone        ARGV[1]  what the client knows of it
--   KEYS[1+i]  operation i's key          ARGV[2]  the letters
--                                         ARGV[3]  the lease, in ms, for them all
--                                         ARGV[3+i]  operation i's argument
--
-- The reply is the new state, the batch's grant number and the time, and then
-- an index, a word and a value for each operation that left the fast path.
--
-- Numbers go to Redis as text, as some versions would write them with exponents.

local call, format = redis.call, string.format
local FORMAT, STATE = 1, '<Bddddd'

local clock = call('TIME')
local micros = clock[1] * 1e6 + clock[2]
local now = (micros - micros % 1000) / 1000
local letters, ttl = ARGV[2], ARGV[3] + 0
local values = call('MGET', unpack(KEYS)) -- false for a key that is free, or a queue

-- The state shows when the server has forgotten something. `born` names one
-- unbroken history, and `counter` rises with every call, so after a flush,
-- restart or stale promotion they fall short of what some client has seen.
local born, counter, paused_until, longest, longest_until = 0, 0, 0, 0, 0
if values[1] then
  local version
  version, born, counter, paused_until, longest, longest_until = struct.unpack(STATE, values[1])
  if version ~= FORMAT then
    return redis.error_reply('ERR ' .. KEYS[1] .. ' is not in the format of this version of Pawl')
  end
end

-- `grace` is the shortest pause after a loss, and `floor` a grant made elsewhere.
local known_born, known_counter, known_longest, grace, floor = struct.unpack('<ddddd', ARGV[1])
if born == 0 or born < known_born or (born == known_born and counter < known_counter) then
  born = math.max(now, known_born + 1)
  paused_until = math.max(paused_until, now + grace)
end
if known_born ~= 0 and known_born ~= born then
  -- A client that has seen no lease can only guess that others use its own.
  local lease = known_longest > 0 and known_longest or ttl
  paused_until = math.max(paused_until, math.min(born, now) + lease)
end
local paused = now < paused_until

if ttl > 0 and (ttl >= longest or now > longest_until) then
  longest, longest_until = ttl, now + ttl
end

-- The clock keeps grants rising when the counter is lost, and the counter when
-- the clock steps back.
counter = math.max(counter + 1, known_counter + 1, floor + 1, micros)

-- Every call writes, so that a WAIT behind it covers all that it has read.
local reply = { struct.pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until), counter, now }
local full = redis.pcall('SET', KEYS[1], reply[1]).err
if full then
  -- Past maxmemory, a script may write on once it has made a write that cannot
  -- grow. Locks can then be kept and freed, though no new ones are taken.
  call('PERSIST', KEYS[1])
  call('SET', KEYS[1], reply[1])
end
