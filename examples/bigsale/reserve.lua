-- Takes one unit from a segment for a buyer, and returns its place in the
-- segment, from 1. Returns 0 if the segment is sold out.
--
-- KEYS[1] how many units are left; KEYS[2] each buyer's place; ARGV[1] the buyer

-- A buyer who asks again, or whose client resends, gets the same unit.
local place = redis.call('HGET', KEYS[2], ARGV[1])
if place then
  return tonumber(place)
end

local left = tonumber(redis.call('GET', KEYS[1]))
if not left then
  return redis.error_reply('ERR the stock is not in Redis')
end
if left <= 0 then
  return 0
end
redis.call('DECR', KEYS[1])
redis.call('HSET', KEYS[2], ARGV[1], left)
return left
