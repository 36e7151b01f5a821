-- Traffic for wrk. Arguments: the kind, a prefix for episode ids, observations, the horizon, a
-- reward to report, and a number of features. The URL is the agent's.
local kind, prefix, observations, horizon, reward, features
local begun, ready = 0, {}
local headers = {["Content-Type"] = "application/json"}

-- Contexts are reused, so that wrk takes no more of the CPU for features than for labels.
local contexts = {}
local function context()
  if features == 0 then return "" end
  local number = math.random(1000)
  if not contexts[number] then
    local fields = {}
    for j = 1, features do fields[j] = string.format('"x%d":%.3f', j - 1, math.random()) end
    contexts[number] = ',"features":{' .. table.concat(fields, ",") .. "}"
  end
  return contexts[number]
end

local function launched()
  return string.format(',"baseline":"0","unit":"u%d"', math.random(1000000))
end

local function decision(episode, step)
  local body = string.format('{"episode":"%s","step":%d,"observation":"%d"%s}',
    episode, step, math.random(observations) - 1,
    kind == "launched" and launched() or context())
  return wrk.format("POST", wrk.path .. "/decisions", headers, body)
end

local function transitions(episode)
  local items = {}
  for step = 0, horizon - 1 do
    items[step + 1] = string.format('{"episode":"%s","step":%d,"reward":%s,"next_observation":"%d"}',
      episode, step, reward, math.random(observations) - 1)
  end
  return wrk.format("POST", wrk.path .. "/transitions", headers, "[" .. table.concat(items, ",") .. "]")
end

-- Each response queues the episode's next request: its next step, or else its outcomes.
local function go_on(_, _, body)
  local episode, step = body:match('^{"episode":"(.-)","step":(%d+)')
  if episode then
    local following = tonumber(step) + 1
    table.insert(ready, following < horizon and decision(episode, following) or transitions(episode))
  end
end

function init(args)
  kind, prefix, reward = args[1], args[2], args[5]
  observations, horizon, features = tonumber(args[3]), tonumber(args[4]), tonumber(args[6])
  headers.Authorization = wrk.headers.Authorization
  -- Without this function wrk does not read the responses, and takes less of the CPU.
  response = kind == "episodes" and go_on or nil
end

function request()
  if #ready > 0 then return table.remove(ready) end
  begun = begun + 1
  local episode = prefix .. begun
  return kind == "transitions" and transitions(episode) or decision(episode, 0)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format("%d %f %f %f %d", summary.requests, summary.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
