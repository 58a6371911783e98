-- Judges and charges one request's windows; memory.go does the same in Go.
-- Each key has four arguments (mode, limit, cost, period in milliseconds) and
-- three results (full, used, milliseconds left). Only the server's clock is
-- read, so the nodes' clocks need not agree.
local SHADOW, OPENED, DEBIT, REFUND = 1, 2, 3, 4
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local windows, refused = {}, false
for i, key in ipairs(KEYS) do
  local w = {mode = tonumber(ARGV[4*i - 3]), cost = tonumber(ARGV[4*i - 1]), left = redis.call('PTTL', key)}
  local limit, period = tonumber(ARGV[4*i - 2]), tonumber(ARGV[4*i])
  if w.left > 0 then
    w.used = tonumber(redis.call('GET', key)) or 0
  else
    w.used, w.left = 0, period
    if w.mode ~= OPENED then w.left = period - now % period end
  end
  w.full = w.mode ~= DEBIT and w.mode ~= REFUND and w.used + math.max(w.cost, 1) > limit
  refused = refused or (w.full and w.mode ~= SHADOW)
  windows[i] = w
end

local results = {}
for i, w in ipairs(windows) do
  if w.mode == REFUND then
    if w.cost > 0 and w.used >= w.cost then redis.call('DECRBY', KEYS[i], ARGV[4*i - 1]) end
  elseif w.cost > 0 and not w.full and not refused then
    if w.used == 0 then
      redis.call('SET', KEYS[i], ARGV[4*i - 1], 'PX', string.format('%d', w.left))
    else
      redis.call('INCRBY', KEYS[i], ARGV[4*i - 1])
    end
    w.used = w.used + w.cost
  end
  results[3*i - 2], results[3*i - 1], results[3*i] = w.full and 1 or 0, w.used, w.left
end
return results
