-- Runs the operations that left the fast path, a key at a time, and replies.

local by_key = {}
for n = 1, #slow do
  local i = slow[n]
  local others = by_key[keys[i + 1]]
  if others then others[#others + 1] = i else by_key[keys[i + 1]] = { i } end
end

for key, operations in pairs(by_key) do
  -- One bad key must not fail the others in its batch.
  local ok, failure = pcall(run, key, operations)
  if not ok then
    for _, i in ipairs(operations) do
      say(i, 'failed', type(failure) == 'table' and failure.err or failure)
    end
  end
end

if counter ~= reply[2] then
  reply[1] = pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until)
  call('SET', keys[1], reply[1] .. gaps)
end
return reply
