-- The fast path of a write-back, which puts the agreed grant in place of this
-- server's own. The counter has already passed it, as the client's floor.

local rest
for _, i in ipairs(slow) do
  local value, entry = values[i + 1], ARGV[i + 3]
  local space = letters:byte(i) == 119 and value and entry:find(' ', 1, true) -- w
  if not (space and value:sub(space) == entry:sub(space) and call('SET', KEYS[i + 1], entry, 'XX', 'PX', ARGV[3])) then
    rest = rest or {}
    rest[#rest + 1] = i
  end
end
if not rest then
  return reply
end
slow = rest
