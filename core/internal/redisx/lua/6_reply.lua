-- Runs the operations that left the fast path, and replies.

for _, i in ipairs(slow) do
  -- One bad key must not fail the others in its batch.
  local ok, word, value = pcall(run, letters:sub(i, i), KEYS[i + 1], ARGV[i + 3])
  if not ok then word, value = 'failed', type(word) == 'table' and word.err or word end
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = i, word, value
end

if counter ~= reply[2] then
  reply[1] = struct.pack(STATE, FORMAT, born, counter, paused_until, longest, longest_until)
  call('SET', KEYS[1], reply[1] .. gaps)
end
return reply
