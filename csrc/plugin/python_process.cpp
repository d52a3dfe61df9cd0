#include "plugin/python_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/text.h"
#include "plugin/channel.h"
#include "plugin/host.h"

namespace ep {
namespace {

namespace fs = std::filesystem;

constexpr int kSecondsToGreet = 60;

[[noreturn]] void give_up(const std::string& cause) {
  throw NoPython(printable(cause) +
                 ". Set ORT_DNNL_PYTHON to the full path of a Python that has "
                 "onnxruntime-ep-onednn " EP_VERSION);
}

// Never by PATH, whose Python is seldom the one that has the package.
fs::path find_python() {
  const char* variable = std::getenv("ORT_DNNL_PYTHON");
  if (variable && !trimmed(variable).empty()) return with_home(trimmed(variable));
  // PREFIX/lib/python3.X/site-packages/PACKAGE/LIBRARY
  const fs::path modules = library_path().parent_path().parent_path().parent_path();
  if (!modules.filename().native().starts_with("python"))
    give_up("the library is not inside a Python's packages");
  return modules.parent_path().parent_path() / "bin" / modules.filename();
}

// A host may have closed its standard streams, whose numbers the child needs.
Descriptor above_the_streams(const Descriptor& low) {
  return Descriptor(fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

std::pair<Descriptor, Descriptor> socket_pair() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) fail_from_errno();
  const Descriptor ours(ends[0]), its(ends[1]);
  return {above_the_streams(ours), above_the_streams(its)};
}

std::vector<const char*> child_environment() {
  // NumPy would start a thread for each core, and multiplies nothing.
  std::vector<const char*> variables{"OPENBLAS_NUM_THREADS=1"};
  for (char** one = environ; one && *one; ++one) variables.push_back(*one);
  variables.push_back(nullptr);
  return variables;
}

std::string last_line(const std::string& output) {
  const std::string text = trimmed(output);
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

const fs::path& library_path() {
  static const auto* path = [] {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&give_up), &self);
    std::error_code ignored;
    return new fs::path(fs::canonical(self.dli_fname, ignored));
  }();
  return *path;
}

PythonProcess::PythonProcess() : PythonProcess(socket_pair()) {
  const fs::path python = find_python();
  try {
    start(python);
    await_greeting();
  } catch (const Error& error) {
    give_up("the Python '" + python.string() + "' cannot be used: " + error.what());
  }
}

PythonProcess::PythonProcess(std::pair<Descriptor, Descriptor> sockets)
    : socket_(std::move(sockets.first)),
      its_socket_(std::move(sockets.second)),
      output_(above_the_streams(Descriptor(memfd_create("onednn-ep", MFD_CLOEXEC)))) {}

// Where the host ignores SIGCHLD, a child that has ended is gone, and its number free for another.
PythonProcess::~PythonProcess() {
  if (id_ == 0 || waitpid(id_, nullptr, WNOHANG) != 0) return;
  kill(-id_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(id_, nullptr, 0));
}

void PythonProcess::start(const fs::path& python) {
  const Descriptor its_socket = std::move(its_socket_);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, its_socket, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output_, STDERR_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);  // Ctrl-C is for the host to answer
  // -I keeps out the host's working folder, and the variables of any other Python.
  const char* arguments[] = {python.c_str(), "-I", "-m", "onnxruntime_ep_onednn.child", nullptr};
  errno = posix_spawn(&id_, python.c_str(), &actions, &attributes, const_cast<char**>(arguments),
                      const_cast<char**>(child_environment().data()));
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (errno == 0) return;
  id_ = 0;
  fail_from_errno();
}

void PythonProcess::await_greeting() {
  std::string heard;
  for (char next = 0; next != '\n' && heard.size() < 2 * kGreeting.size(); heard += next) {
    pollfd wait{socket_, POLLIN, 0};
    require(TEMP_FAILURE_RETRY(poll(&wait, 1, 1000 * kSecondsToGreet)) > 0, "it did not answer in ",
            kSecondsToGreet, " seconds");
    if (TEMP_FAILURE_RETRY(recv(socket_, &next, 1, 0)) == 1) continue;
    const std::string words = last_line(take_output());
    fail(Cause::InvalidInput, "it ended", words.empty() ? " at once" : " with: ", words);
  }
  require(heard == kGreeting, "it has another release of the package, ", trimmed(heard));
}

std::string PythonProcess::take_output() {
  std::string text(lseek(output_, 0, SEEK_END) - taken_, '\0');
  text.resize(std::max<ssize_t>(0, pread(output_, text.data(), text.size(), taken_)));
  taken_ += std::ssize(text);
  return text;
}

}  // namespace ep
