-- Adds what became of operation i to the reply.
local function say(i, word, value)
  local n = #reply
  reply[n + 1], reply[n + 2], reply[n + 3] = i, word, value
end

-- Sends "number news" to the process of the entry "process.number", on its
-- channel for this zone. Without the right to publish, waiters poll.
local function tell(id, news)
  local process, number = id:match('^(.*)%.(.*)$')
  redis.pcall('PUBLISH', KEYS[1]:sub(1, -#'state' - 1) .. 'wake:' .. process, format('%s %.0f', number, news))
end
