-- Uses every command on a scratch key. A script cannot roll back, so a missing
-- right must be found here, and not halfway through changing a queue.
local function probe(key)
  call('SET', key, '', 'PX', '1000')
  for _, command in ipairs {
    { 'PEXPIRE', key, '1000' }, { 'GET', key }, { 'PTTL', key }, { 'TYPE', key }, { 'DEL', key },
    { 'PEXPIREAT', key, '1' }, { 'PERSIST', key }, { 'HGET', key, '' }, { 'HDEL', key, '' }, { 'HSET', key, '', '' },
    { 'DEL', key },
  } do
    local result = redis.pcall(unpack(command))
    if type(result) == 'table' and result.err then return 'failed', command[1] .. ': ' .. result.err end
  end
  return 'done', 0
end
