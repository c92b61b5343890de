-- A key with more to record is a hash that holds a doubly linked list, holders
-- first. Being one key, it expires, is evicted and migrates as a whole.
--
--   ''         the header, then a count of holders for each limit
--   <id>       an entry, then its label
--   #<grant>   the id of a holder that is not exclusive
--
-- A queue is read lazily and written once in a batch, by save, so that operations
-- touch only the entries that they change, however long the queue is.

local HEADER, LIMIT, ENTRY = '<ssssi4i4dddd', '<i4i4', '<ssdddi4i4i4B'
local NONE = ''

-- How many entries the whole batch may visit in loops. It keeps the script
-- short; work that is left over is taken up by the next call.
local budget = 300

local function parse(text)
  local granted, id, limit, place, queued, label = text:match('^(%d*) (%S+) (%d+) (%d+) (%d+) (.*)$')
  if not id then
    error('the key holds a value that is not a lock', 0)
  end
  return {
    grant = tonumber(granted) or 0, id = id, limit = limit + 0, place = place + 0, queued = queued + 0,
    label = label, broken = 0, since = now, expires = now + ttl, prev = NONE, next = NONE,
  }
end

local function get(q, id)
  local e = q.entries[id]
  local packed = e == nil and id ~= NONE and q.type == 'hash' and call('HGET', q.key, id)
  if packed then
    local prev, next, granted, since, expires, limit, place, queued, broken, rest = unpack_struct(ENTRY, packed)
    e = {
      grant = granted, id = id, limit = limit, place = place, queued = queued,
      label = packed:sub(rest), broken = broken, since = since, expires = expires, prev = prev, next = next,
    }
    q.entries[id] = e
  end
  return e or nil
end

local function touch(q, e)
  e.changed, q.changed = true, true
  q.horizon = max(q.horizon, e.expires)
  return e
end

local function append(q, e)
  e.prev, q.entries[e.id] = q.last, touch(q, e)
  if q.last == NONE then q.first = e.id else touch(q, get(q, q.last)).next = e.id end
  if q.waiter == NONE then q.waiter = e.id end
  q.last, q.waiting = e.id, q.waiting + 1
end

-- Turns the first waiter, e, into a holder.
local function hold(q, e, granted, since)
  touch(q, e).grant, e.since = granted, since
  q.waiter, q.waiting, q.holding = e.next, q.waiting - 1, q.holding + 1
  q.limits[e.limit] = (q.limits[e.limit] or 0) + 1
  q.soonest, q.swept = math.min(q.soonest, e.expires), math.min(q.swept, e.expires)
  e.unindexed = e.limit > 1
end

local function remove(q, e)
  if e.prev == NONE then q.first = e.next else touch(q, get(q, e.prev)).next = e.next end
  if e.next == NONE then q.last = e.prev else touch(q, get(q, e.next)).prev = e.prev end
  if q.waiter == e.id then q.waiter = e.next end
  if q.cursor == e.id then q.cursor = e.next end
  q.entries[e.id], q.changed = false, true
  q.removed[#q.removed + 1] = e.id
  if e.grant == 0 then
    q.waiting = q.waiting - 1
    return
  end
  q.holding, q.limits[e.limit] = q.holding - 1, q.limits[e.limit] > 1 and q.limits[e.limit] - 1 or nil
  if q.holding == 0 then q.soonest, q.cursor = NEVER, NONE end
  if e.limit > 1 then q.removed[#q.removed + 1] = format('#%.0f', e.grant) end
end

local function read_string(q, value)
  if byte(value) ~= 0 then
    local e = parse(value)
    e.expires = now + call('PTTL', q.key) + 1
    append(q, e)
    return hold(q, e, e.grant, math.min(now, math.floor(e.grant / 1000)))
  end
  local _, _, shortest, at = unpack_struct(SHORT, value)
  while at <= #value do
    local expires, since, granted, text, rest = unpack_struct(RECORD, value, at)
    local e = parse(text)
    e.expires, e.since, at, budget = expires, since, rest, budget - 1
    append(q, e)
    if granted > 0 then hold(q, e, granted, since) end
  end
  q.shortest = shortest
end

local function open(key)
  local q = {
    key = key, type = call('TYPE', key).ok, entries = {}, removed = {}, notices = {}, limits = {}, changed = false,
    first = NONE, last = NONE, waiter = NONE, -- ids; waiter is the first that does not hold
    asker = NONE, -- the id whose operation is running, and which will have a reply
    holding = 0, waiting = 0,
    soonest = NEVER, -- no holder expires before this
    shortest = NEVER, -- the least lease that an entry has waited with
    cursor = NONE, swept = NEVER, -- where a sweep has got to, and the soonest expiry it has seen
    horizon = 0, expiry = 0, -- when the last entry expires, and when the key is set to
  }
  if q.type == 'hash' then
    local packed, rest = call('HGET', key, NONE)
    q.first, q.last, q.waiter, q.cursor, q.holding, q.waiting, q.soonest, q.swept, q.horizon, q.shortest, rest =
        unpack_struct(HEADER, packed)
    q.expiry = q.horizon
    for at = rest, #packed, 8 do
      local limit, holders = unpack_struct(LIMIT, packed, at)
      q.limits[limit] = holders
    end
  elseif q.type ~= 'none' then
    read_string(q, call('GET', key))
    q.changed = false -- it stays a string unless there is more to say
  end
  return q
end

local function save(q)
  if q.type == 'string' or q.first == NONE then
    call('DEL', q.key)
  elseif q.removed[1] then
    call('HDEL', q.key, unpack(q.removed))
  end
  if q.first == NONE then
    return
  end

  if q.waiting == 0 then q.shortest = NEVER end
  local header = pack(HEADER,
    q.first, q.last, q.waiter, q.cursor, q.holding, q.waiting, q.soonest, q.swept, q.horizon, q.shortest)
  for limit, holders in pairs(q.limits) do
    header = header .. pack(LIMIT, limit, holders)
  end
  local fields = { NONE, header }
  for id, e in pairs(q.entries) do
    if e and e.changed then
      fields[#fields + 1] = id
      fields[#fields + 1] = pack(ENTRY,
        e.prev, e.next, e.grant, e.since, e.expires, e.limit, e.place, e.queued, e.broken) .. e.label
      if e.unindexed then
        fields[#fields + 1] = format('#%.0f', e.grant)
        fields[#fields + 1] = id
      end
    end
  end
  call('HSET', q.key, unpack(fields))
  if q.horizon > q.expiry then
    call('PEXPIREAT', q.key, format('%.0f', q.horizon))
  end
end

-- Whether an entry right behind the holders would hold too.
local function admits(q, limit)
  for held in pairs(q.limits) do
    limit = math.min(limit, held)
  end
  return q.holding < limit
end

-- Removes expired holders. As live ones renew, a sweep is due about once in two
-- thirds of a lease, so its cost spreads over their renewals.
local function sweep(q)
  if q.cursor == NONE then q.cursor, q.swept = q.first, NEVER end
  q.changed = true
  while q.cursor ~= NONE and q.cursor ~= q.waiter do
    if budget <= 0 then return end
    local e = get(q, q.cursor)
    budget, q.cursor = budget - 1, e.next
    if e.expires <= now then remove(q, e) else q.swept = math.min(q.swept, e.expires) end
  end
  q.soonest, q.cursor = q.holding > 0 and q.swept or NEVER, NONE
end

-- Drops dead entries, and grants the waiters that can hold. A grant inherits
-- the waiter's lease, so dead waiters all run out together. Returns false if
-- there is more to do.
local function settle(q)
  if q.soonest <= now then sweep(q) end
  while q.waiter ~= NONE and not paused and admits(q, NEVER) do
    local e = get(q, q.waiter)
    local dead = e.expires <= now
    if not (dead or admits(q, e.limit)) then break end
    if budget <= 0 then return false end
    budget = budget - 1
    if dead then
      remove(q, e)
    else
      counter = counter + 1
      hold(q, e, counter, now)
      if e.id ~= q.asker then q.notices[#q.notices + 1] = e end
    end
  end
  return q.soonest > now
end
