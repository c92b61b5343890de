-- The operations in full. Each returns a word and a value, and is safe to repeat.

local LISTED = 100

local function find(q, id)
  local e = get(q, id)
  if e and e.expires <= now then
    return remove(q, e)
  end
  return e
end

-- What to tell an entry: its grant, or else in how many ms to ask again.
local function status(q, e, settled)
  if e.grant > 0 then return 'granted', e.grant end
  if paused then return 'paused', paused_until - now end
  if not settled then return 'again', 0 end
  -- A dead waiter ahead may inherit the key, and run out before today's holder would.
  return 'waiting', math.min(q.soonest - now, q.shortest)
end

local function renew(q, want)
  local e = find(q, want.id)
  if not e then
    return settle(q) and 'gone' or 'again', 0
  elseif e.broken == 1 then
    return 'broken', 0
  end
  e.expires, e.place, e.queued = max(e.expires, want.expires), max(e.place, want.place), want.queued
  touch(q, e)
  if e.grant > 0 and q.holding == 1 then q.soonest, q.cursor = e.expires, NONE end
  return status(q, e, settle(q))
end

local function acquire(q, want, only_at_once)
  if find(q, want.id) then
    return renew(q, want)
  elseif full then
    return 'failed', full
  end
  if only_at_once then
    local settled = settle(q)
    if paused or not settled or budget <= 0 or q.waiting > 0 or not admits(q, want.limit) then
      return status(q, want, settled and budget > 0)
    end
  end
  append(q, want)
  local word, value = status(q, want, settle(q))
  if want.grant == 0 then q.shortest = math.min(q.shortest, ttl) end
  return word, value
end

local function release(q, want)
  local e = find(q, want.id)
  if e then remove(q, e) end
  if not settle(q) then return 'again', 0 end
  return e and 'done' or 'gone', 0
end

local function break_hold(q, want)
  local e = find(q, q.type == 'hash' and call('HGET', q.key, format('#%.0f', want.grant)) or q.first)
  if not e or e.grant ~= want.grant or e.grant == 0 or e.place > want.place then
    return 'gone', 0
  end
  touch(q, e).broken = 1
  q.notices[#q.notices + 1] = e
  return 'done', 0
end

-- Adds the live entries from id on, up to LISTED of them, to info. Returns how
-- many of the `total` are live, as far as it has seen.
local function describe(q, info, id, total)
  local listed = 0
  for _ = 1, math.min(total, 2 * LISTED) do
    local e = get(q, id)
    budget, id = budget - 1, e.next
    if e.expires <= now then
      total = total - 1
    else
      for _, field in ipairs { e.label, e.limit, e.grant, e.place, now - e.since, e.expires - now - 1, e.queued, e.broken } do
        info[#info + 1] = field
      end
      listed = listed + 1
      if listed == LISTED then break end
    end
  end
  return total
end

local function inspect(q)
  if budget <= 0 then return 'again', 0 end
  local info = { 0, 0 }
  info[1] = describe(q, info, q.first, q.holding)
  info[2] = describe(q, info, q.waiter, q.waiting)
  return 'done', info
end

-- A mark is "value id previous", and the argument "value id ttl". Values have
-- 19 digits and are compared as text, since Lua's numbers stop at 2^53.
local function raise(key, text)
  local MARK, ZERO = '^(%d+) (%S+) (%d+)$', '0000000000000000000'
  local value, id, lasts = text:match(MARK)
  local current, raiser, previous = (call('GET', key) or ''):match(MARK)
  current = current or ZERO
  if raiser == id then return 'done', previous end
  if value > current then
    if full then return 'failed', full end
    local mark = value .. ' ' .. id .. ' ' .. current
    if lasts == '0' then call('SET', key, mark) else call('SET', key, mark, 'PX', lasts) end
  end
  return 'done', current
end

local on_queue = { a = acquire, t = acquire, r = renew, d = release, b = break_hold, i = inspect }

local function run(key, operations)
  local q
  for n = 1, #operations do
    local i = operations[n]
    local letter, text = letters:sub(i, i), arguments[i + 3]
    if on_queue[letter] then
      local want = parse(text)
      q = q or open(key)
      q.asker = want.id
      say(i, on_queue[letter](q, want, letter == 't'))
    else
      say(i, (letter == 'm' and raise or probe)(key, text))
    end
  end
  if not (q and q.changed) then return end

  save(q)
  for _, e in ipairs(q.notices) do
    tell(e.id, e.broken == 0 and e.grant or 0)
  end
end
