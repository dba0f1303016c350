-- Goes in front of a plugin's script, after a line that sets DIRECTORY.
--
-- Slurm gives each call a fresh Lua state, so the test and the script talk through two files there.
-- "plan" has a word for each call, of which the last repeats. "calls" gains a line at each call.

local function lines_of(name)
    local lines = {}
    for line in io.lines(DIRECTORY .. "/" .. name) do
        lines[#lines + 1] = line
    end
    return lines
end

-- Count a teardown call. Returns what it should do ("succeed", "retry" or "fail") and its number.
local function next_outcome()
    local plan, number = lines_of("plan"), #lines_of("calls") + 1
    local outcome = plan[math.min(number, #plan)]
    local calls = assert(io.open(DIRECTORY .. "/calls", "a"))
    calls:write(outcome, "\n")
    calls:close()
    return outcome, number
end
