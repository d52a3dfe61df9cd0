#include "plugin/report.h"

#include <unistd.h>

#include <ranges>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "plugin/host.h"
#include "program/json.h"

namespace ep {
namespace {

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

// As the built-in provider writes it, with the reason added.
std::string line_of(const Report::Node& node) {
  return "Operator type: [" + node.op_type + "] index: [" + text(node.index) + "] name: [" +
         node.name + "] supported: [" +
         (node.reason.empty() ? "1]" : "0] reason: [" + node.reason + "]");
}

Json instructions_json(const std::vector<InstructionDescription>& lines,
                       const Executable& executable) {
  struct Sum {
    const char* kernel = "";
    int64_t nanoseconds = 0, spread_nanoseconds = 0, flops = 0;
    std::optional<InstructionShapes> shapes = {};
  };
  std::map<size_t, Sum> sums;  // one line has several instructions if its body runs in its place
  for (size_t at = 0; const Executable::Measurement& one : executable.measurements()) {
    Sum& sum = sums[executable.program().instructions[at++].line];
    if (*one.kernel) sum.kernel = one.kernel;
    sum.nanoseconds += one.nanoseconds, sum.spread_nanoseconds += one.spread_nanoseconds;
    sum.flops += one.flops;
  }
  for (auto& [position, shapes] : executable.shapes()) {
    auto& of_line = sums[executable.program().instructions[position].line].shapes;
    of_line = {of_line ? of_line->inputs : shapes.inputs, shapes.outputs};
  }
  Json list = lines;
  for (size_t line = 0; line < lines.size(); ++line) {
    const Sum& sum = sums[line];
    const InstructionShapes shapes = sum.shapes.value_or(InstructionShapes());
    list[line].update({{"kernel", sum.kernel},
                       {"input_shapes", shapes.inputs},
                       {"output_shapes", shapes.outputs},
                       {"milliseconds", sum.nanoseconds / 1e6},
                       {"spread_milliseconds", sum.spread_nanoseconds / 1e6},
                       {"flops", sum.flops}});
  }
  return list;
}

Json options_json(const Options& options) {
  Json json;
  for (const auto& [name, value] : options.values())
    json[name] = std::visit([](const auto& one) { return Json(one); }, value);
  return json;
}

}  // namespace

std::shared_ptr<Report> Report::open(std::filesystem::path path, const Options& options) {
  static auto* reports = [] {
    static WeakTable<Report>* table = new WeakTable<Report>;
    std::atexit([] {
      for (const auto& report : table->find_all({})) report->save_quietly();
    });
    return table;
  }();
  const std::shared_ptr<Report> report(new Report(std::move(path), options));
  reports->insert({}, report);
  return report;
}

Report::Report(std::filesystem::path path, const Options& options)
    : path_(std::move(path)), options_(options), owner_(getpid()) {}

Report::~Report() { save_quietly(); }

// A graph is offered again after functions are inlined, with our partitions as nodes.
void Report::set_nodes(const std::string& graph, std::vector<Node> nodes) {
  std::vector<Node>& listed = graphs_[graph];
  Entries earlier;
  for (const Node& node : listed) earlier[node.key()] = node.reason;
  std::erase_if(listed, [](const Node& node) { return node.partition.empty(); });
  for (Node& node : nodes) {
    if (node.provider == kProviderName) continue;
    // It was taken because we had declined it.
    if (!node.provider.empty() && earlier.contains(node.key())) node.reason = earlier[node.key()];
    listed.push_back(std::move(node));
  }
}

void Report::add_partition(const std::string& name, const std::string& graph,
                           PartitionDescription description,
                           std::shared_ptr<const Executable> executable) {
  std::set<std::string> keys;
  for (const NodeDescription& node : std::exchange(description.nodes, {})) keys.insert(node.key());
  for (Node& node : graphs_[graph]) {
    if (node.partition.empty() && node.reason.empty() && keys.contains(node.key()))
      node.partition = name;
  }
  partitions_.push_back({std::move(description), name, graph, std::move(executable)});
}

void Report::finish(const std::string& model, const Options& options) {
  model_ = valid_text(model), options_ = options;
  if (options.flag("debug_log")) Host::current().print(log());
  save();
}

std::string Report::log() const {
  std::string log;
  const auto add = [&](const std::string& line) { log += printable(line) + "\n"; };
  int64_t count = 0, taken = 0;
  for (const Node& node : graphs_ | std::views::values | std::views::join) {
    add(line_of(node));
    ++count, taken += !node.partition.empty();
  }
  for (const Partition& partition : partitions_) {
    add("Partition " + partition.name + ":");
    for (const InstructionDescription& one : partition.instructions)
      add("  " + one.text + "  # " + listed(one.nodes));
  }
  add(std::string(kProviderName) + ": " + text(taken) + " of " + text(count) + " nodes in " +
      text(partitions_.size()) + " partitions, on " + processor().instruction_set);
  return log;
}

void Report::save() const {
  if (path_.empty()) return;
  Json nodes = Json::array(), partitions = Json::array();
  for (const auto& [graph, listed] : graphs_) {
    for (const Node& node : listed) {
      nodes.emplace_back(static_cast<const NodeDescription&>(node))
          .update({{"graph", graph},
                   {"partition", or_null(node.partition)},
                   {"reason", or_null(node.reason)}});
    }
  }
  for (const Partition& one : partitions_) {
    partitions.push_back({{"name", one.name},
                          {"graph", one.graph},
                          {"inputs", one.inputs},
                          {"outputs", one.outputs},
                          {"runs", one.executable->runs()},
                          {"instructions", instructions_json(one.instructions, *one.executable)}});
  }
  const Processor& own = processor();
  const std::string text = json_text(
      {{"version", EP_VERSION},
       {"onednn", onednn_version()},
       {"model", model_},
       {"processor",
        {{"instruction_set", own.instruction_set}, {"bf16", own.bf16}, {"vnni", own.vnni}}},
       {"options", options_json(options_)},
       {"nodes", std::move(nodes)},
       {"partitions", std::move(partitions)}});
  try {
    std::filesystem::create_directories(path_.parent_path());
    PendingFile(path_, std::array{std::as_bytes(std::span(text))}).publish();
  } catch (const std::runtime_error& error) {
    Host::current().warn("cannot write to " + path_.parent_path().string() + ": " +
                         reason_of(error));
  }
}

void Report::save_quietly() const noexcept try {
  if (owner_ == getpid()) save();  // a forked child must not replace its parent's times
} catch (...) {                    // there is nobody left to tell
}

}  // namespace ep
