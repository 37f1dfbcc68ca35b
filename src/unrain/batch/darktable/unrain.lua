-- Adds "remove rain" to darktable. `unrain install-plugin darktable` writes and replaces this file.
--
-- Lua can start a program only through a shell, so no photo's name is part of the command. The
-- names go through a request file and a response file, whose formats are described in worker.py.

local dt = require "darktable"
if not dt.configuration.has_gui then return end

local PYTHON_PATH = "@PYTHON_PATH@"
local LOG_PATH = dt.configuration.config_dir .. "/unrain.log"
local IS_WINDOWS = dt.configuration.running_os == "windows"
local POLL_INTERVAL_MS = 200
local MAX_SHOWN_FAILURES = 3

local is_running = false

local function quote_argument(text)
  if IS_WINDOWS then return '"' .. text .. '"' end
  return "'" .. text:gsub("'", "'\\''") .. "'"
end

local function build_command(request_path, response_path)
  local command = string.format(
    "%s -P -m unrain.batch.darktable.worker %s %s > %s 2>&1",
    quote_argument(PYTHON_PATH), quote_argument(request_path),
    quote_argument(response_path), quote_argument(LOG_PATH))
  return IS_WINDOWS and '"' .. command .. '"' or command -- cmd.exe removes the outer quotes
end

-- Returns the content of `path` from byte `offset` on, or "" if it cannot be read.
local function read_file(path, offset)
  local file = io.open(path, "rb")
  if not file then return "" end
  file:seek("set", offset)
  local content = file:read("a")
  file:close()
  return content or ""
end

-- Returns one image for each distinct file among `images`; darktable's duplicates share a file.
local function list_sources(images)
  local sources, is_listed = {}, {}
  for _, image in ipairs(images) do
    local path = image.path .. "/" .. image.filename
    if not is_listed[path] then table.insert(sources, { image = image, path = path }) end
    is_listed[path] = true
  end
  return sources
end

local function write_request(path, sources)
  local file = assert(io.open(path, "wb"))
  local percent = dt.preferences.read("unrain", "strength", "integer")
  local assume_rain = dt.preferences.read("unrain", "assume_rain", "bool")
  file:write(percent, "\0", tostring(assume_rain), "\0")
  for _, source in ipairs(sources) do file:write(source.path, "\0") end
  assert(file:close())
end

local function import_output(path, source_image)
  local image = assert(dt.database.import(path))
  if image.group_leader ~= source_image.group_leader then image:group_with(source_image) end
end

-- Imports the output of one response record, and adds the record to `report`.
local function handle_record(report, source, status, text)
  if status ~= "failed" and status ~= "ignored" then
    local is_imported, cause = pcall(import_output, text, source.image)
    if not is_imported then
      status, text = "failed", "darktable cannot import the output: " .. tostring(cause)
    end
  end
  if status == "failed" then table.insert(report.failures, source.image.filename .. ": " .. text) end
  report.counts[status] = (report.counts[status] or 0) + 1
  report.record_count = report.record_count + 1
end

local function show_report(report, source_count)
  local parts = {}
  for _, status in ipairs({ "done", "dry", "skipped", "ignored", "failed" }) do
    if report.counts[status] then table.insert(parts, report.counts[status] .. " " .. status) end
  end
  if report.record_count < source_count then
    table.insert(parts, (source_count - report.record_count) .. " not processed")
  end
  local lines = { "unrain: " .. table.concat(parts, ", ") }
  table.move(report.failures, 1, math.min(#report.failures, MAX_SHOWN_FAILURES), 2, lines)
  if #report.failures > 0 then table.insert(lines, "details: " .. LOG_PATH) end
  dt.print(table.concat(lines, "\n"))
  dt.print_log(table.concat(lines, "\n"))
end

-- Runs the worker on `sources`, imports each output when it is reported, and returns the report.
local function run_worker(sources, request_path, response_path, job)
  local report, offset, exit_status = { counts = {}, failures = {}, record_count = 0 }, 0, nil
  write_request(request_path, sources)
  dt.control.dispatch(function()
    exit_status = dt.control.execute(build_command(request_path, response_path))
  end)
  repeat
    dt.control.sleep(POLL_INTERVAL_MS)
    if dt.control.ending then return report end
    local has_exited = exit_status ~= nil -- before the read, so that the last record is not missed
    local records = read_file(response_path, offset)
    for record, index, status, text in records:gmatch("((%d+)\0(%a+)\0([^\0]*)\0)") do
      offset = offset + #record
      handle_record(report, sources[tonumber(index) + 1], status, text)
      if job.valid then job.percent = report.record_count / (#sources + 1) end
    end
  until has_exited
  if exit_status ~= 0 then
    local cause = read_file(LOG_PATH, 0):match("([^\r\n]+)%s*$") or "no message"
    local hint = "if unrain has moved, run `unrain install-plugin darktable` again"
    table.insert(report.failures, 1, "the worker failed: " .. cause .. "\n" .. hint)
  end
  return report
end

local function process_sources(sources)
  local request_path, response_path = os.tmpname(), os.tmpname()
  local job = dt.gui.create_job("removing rain", true, function(cancelled_job)
    os.remove(request_path) -- the worker stops after the current photo
    cancelled_job.valid = false
  end)
  local is_complete, result = pcall(run_worker, sources, request_path, response_path, job)
  os.remove(request_path)
  os.remove(response_path)
  if dt.control.ending then return end
  if job.valid then job.valid = false end
  if is_complete then show_report(result, #sources) else dt.print("unrain: " .. tostring(result)) end
end

-- Processes `images` in the background, after any earlier run.
local function remove_rain(images)
  local sources = list_sources(images)
  if #sources == 0 then return dt.print("unrain: no image is selected") end
  dt.control.dispatch(function()
    while is_running do dt.control.sleep(POLL_INTERVAL_MS) end
    is_running = true
    local is_complete, cause = dt.control.ending, nil
    if not is_complete then is_complete, cause = pcall(process_sources, sources) end
    is_running = false
    if not is_complete then dt.print("unrain: " .. tostring(cause)) end
  end)
end

dt.preferences.register("unrain", "assume_rain", "bool", "unrain: assume rain",
  "also process photos that look dry", false)
dt.preferences.register("unrain", "strength", "integer", "unrain: strength (%)",
  "over 100 is for rain that is only thinned", 100, 0, 200)
dt.gui.libs.image.register_action("unrain", "remove rain",
  function(_, images) remove_rain(images) end,
  "write a copy of each selected image without rain, and group it with its source")
dt.register_event("unrain", "shortcut",
  function() remove_rain(dt.gui.action_images) end, "remove rain")
