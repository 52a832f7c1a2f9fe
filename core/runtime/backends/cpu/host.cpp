#include "cpu/host.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>
#include <vector>

namespace trtmc {
namespace {

namespace fs = std::filesystem;

// The numbers that a file starts with: none if it is missing or says "max".
std::vector<std::int64_t> numbers_in(const fs::path& path) {
  std::vector<std::int64_t> numbers;
  std::ifstream file(path);
  for (std::int64_t number = 0; file >> number;) numbers.push_back(number);
  return numbers;
}

// The process's cgroup (version 2) and its ancestors, since each can set a limit.
std::vector<fs::path> cgroups() {
  std::vector<fs::path> folders{"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const fs::path& part : fs::path(line.substr(4))) folders.push_back(folders.back() / part);
  }
  return folders;
}

}  // namespace

int usable_cores() {
  // Two hardware threads of one core share its arithmetic units, so they count once.
  std::set<std::int64_t> physical;
  cpu_set_t allowed;
  const bool known = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  for (int cpu = 0; known && cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const auto siblings = numbers_in("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                                     "/topology/thread_siblings_list");
    physical.insert(siblings.empty() ? cpu : siblings[0]);
  }
  std::int64_t cores = known ? std::ssize(physical) : ::sysconf(_SC_NPROCESSORS_ONLN);

  const auto cap = [&](const std::vector<std::int64_t>& quota,
                       const std::vector<std::int64_t>& period) {
    if (!quota.empty() && !period.empty() && quota.front() > 0 && period.back() > 0) {
      cores = std::min(cores, quota.front() / period.back());
    }
  };
  for (const fs::path& group : cgroups()) {
    const auto quota_and_period = numbers_in(group / "cpu.max");
    cap(quota_and_period, quota_and_period);
  }
  cap(numbers_in("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
      numbers_in("/sys/fs/cgroup/cpu/cpu.cfs_period_us"));
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

std::int64_t available_memory() {
  std::int64_t bytes = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  std::ifstream file("/proc/meminfo");
  for (std::string word; file >> word;) {
    if (std::int64_t kib = 0; word == "MemAvailable:" && file >> kib) bytes = kib * 1024;
  }
  std::vector<fs::path> limits{"/sys/fs/cgroup/memory/memory.limit_in_bytes"};
  for (const fs::path& group : cgroups()) limits.push_back(group / "memory.max");
  for (const fs::path& limit : limits) {
    for (const std::int64_t most : numbers_in(limit)) bytes = std::min(bytes, most);
  }
  return bytes;
}

}  // namespace trtmc
