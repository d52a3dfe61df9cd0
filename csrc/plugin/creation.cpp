#include "plugin/creation.h"

#include <fnmatch.h>
#include <unistd.h>

#include <numeric>

#include "base/text.h"
#include "kernels/stored_weights.h"
#include "plugin/compatibility.h"

namespace ep {
namespace {

namespace fs = std::filesystem;

Entries configuration_of(const OrtSessionOptions* options) {
  OrtKeyValuePairs* pairs = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(options, &pairs));
  const auto entries = Ort::KeyValuePairs(pairs).GetKeyValuePairs();
  return {entries.begin(), entries.end()};
}

std::string entry(const Entries& entries, const std::string& key, const char* otherwise = "") {
  return entries.contains(key) ? entries.at(key) : otherwise;
}

fs::path absolute_if_possible(const fs::path& path) {
  std::error_code error;  // the working folder may be deleted
  const fs::path absolute = fs::absolute(path, error);
  return error ? path : absolute;
}

// Absolute, so that it stays the same if the program changes its working folder.
fs::path folder_from(const std::string& option) {
  return absolute_if_possible(with_home(option.empty() ? "." : option));
}

// A pattern may match the whole path, or its end from any folder on.
bool matches_path(const std::string& pattern, const fs::path& model) {
  const std::string path = valid_text(absolute_if_possible(model).lexically_normal().native());
  const fs::path wanted = with_home(pattern).lexically_normal(),
                 whole = absolute_if_possible(wanted).lexically_normal();
  const auto matches = [](const fs::path& glob, const char* text) {
    return glob == text || fnmatch(glob.c_str(), text, FNM_NOESCAPE) == 0;
  };
  for (size_t at = 0; at < path.size(); ++at) {
    if (path[at] == '/' && matches(wanted, path.c_str() + at + 1)) return true;
  }
  return matches(whole, path.c_str());
}

std::vector<GraphInfo::Node> read_nodes(Ort::ConstGraph graph) {
  std::vector<GraphInfo::Node> nodes;
  for (const Ort::ConstNode& node : graph.GetNodes()) nodes.push_back(read_node(node));
  return nodes;
}

Claim declining(size_t count, const std::string& reason) {
  Claim claim{{}, {}, std::vector<size_t>(count), Names(count, reason)};
  std::iota(claim.order.begin(), claim.order.end(), 0);
  return claim;
}

// Where each of the names is among a fused node's values.
std::vector<Partition::Argument> arguments(const Names& names,
                                           const std::vector<Ort::ConstValueInfo>& values) {
  std::map<std::string, int> places;
  for (int index = 0; const std::string& name : names_of(values)) places[name] = index++;
  std::vector<Partition::Argument> result;
  for (const std::string& name : names)
    result.push_back({name, places.contains(name) ? places[name] : kAbsent});
  return result;
}

Partition partition_of(std::string name, std::shared_ptr<Executable> executable,
                       const Names& inputs, const Names& outputs, Ort::ConstNode fused) {
  return {std::move(name), std::move(executable), arguments(inputs, fused.GetInputs()),
          arguments(outputs, fused.GetOutputs())};
}

PartitionDescription description_of(const GraphInfo& graph,
                                    std::vector<InstructionDescription> instructions) {
  PartitionDescription description{
      {}, valid_texts(graph.inputs), valid_texts(graph.outputs), std::move(instructions)};
  for (const GraphInfo::Node& node : graph.nodes) description.nodes.push_back(description_of(node));
  return description;
}

}  // namespace

Creation::Creation(const OrtSessionOptions* options, Session& session)
    : session_(session),
      session_options_(Ort::ConstSessionOptions(options).Clone()),
      configuration_(configuration_of(options)),
      options_(Options::read(configuration_)) {
  options_.set_default("use_arena", facts_.has_arena);
  session.keeps_arena = options_.flag("use_arena");
  session.flush_denormals = entry(configuration_, "session.set_denormal_as_zero") == "1";
  session.creator = getpid();
  if (const std::string& dumps = options_.word("dump_subgraphs"); dumps != "0") {
    using enum Session::SavesInputs;
    session.saves_inputs = dumps == "inputs" ? Always : OnFailure;
    session.dump_folder = folder_from(options_.word("dump_dir"));
  }
  const std::string& reports = options_.word("report_dir");
  if (options_.flag("debug_log") || !reports.empty()) {
    session.report =
        Report::open(reports.empty() ? "" : folder_from(reports) / (name_ + ".json"), options_);
  }
  if (entry(configuration_, "ep.context_enable") == "1") writer_.emplace(configuration_);
}

void Creation::fix_options(const Entries& stored) {
  if (std::exchange(has_fixed_options_, true)) return;
  for (const std::string& name : options_.fix(stored)) {
    host_.warn("the option " + name +
               " has no effect on a compiled model. Give it when the original is compiled");
  }
  session_.saves_inputs = Session::SavesInputs::Never, session_.dump_folder.clear();
}

LoadOptions Creation::load_options() const {
  const int64_t pool = facts_.threads > 0 ? facts_.threads : physical_cores(),
                asked = options_.count("num_of_threads");
  LoadOptions options{
      .threads = static_cast<int>(std::min<int64_t>({pool, asked ? asked : pool, kMaxThreads})),
      .winograd = options_.flag("winograd"),
      .measure = !options_.word("report_dir").empty()};
  host_.adjust(options);
  return options;
}

Backend& Creation::backend() {
  if (no_python_) throw *no_python_;
  if (!backend_) {
    backend_ =
        host_.open_backend({options_.shaping(), configuration_, facts_.has_extended_optimisations,
                            session_.report || writer_, bool(writer_), session_.dump_folder});
  }
  return *backend_;
}

std::vector<Creation::Group> Creation::claim(Ort::ConstGraph graph) {
  offered_ = valid_text(path_of(graph));
  if (offered_.empty()) {
    model_ = graph.GetModelPath();
    is_compiled_ |= std::ranges::any_of(graph.GetNodes(), is_our_context);
    require(!(is_compiled_ && writer_), "the model is compiled already. Compile the original");
  }
  if (const auto stored = options_compiled_with(graph); stored && !writer_) fix_options(*stored);
  std::vector<Group> groups =
      is_compiled_ && offered_.empty() ? claim_compiled(graph) : claim_plain(graph);
  awaited_ = std::ssize(groups);
  if (groups.empty()) finish();
  return groups;
}

// What was declined when the model was compiled stays so.
std::vector<Creation::Group> Creation::claim_compiled(Ort::ConstGraph graph) {
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  if (std::ranges::any_of(nodes, is_our_context)) {
    reader_.emplace(nodes, model_.empty() ? entry(configuration_, "ep.context_file_path") : model_);
    fix_options(reader_->options());
    reader_->load(load_options(), bool(session_.report));
  }
  std::vector<Group> groups;
  std::vector<Report::Node> listed;
  for (size_t at = 0; at < nodes.size(); ++at) {
    if (is_our_context(nodes[at])) {
      const ContextReader::Context& context = (*reader_)[nodes[at]];
      groups.push_back({{at}, !context.reads_initializers});
      for (const NodeDescription& node : context.description.nodes) listed.push_back({node});
    } else if (session_.report) {
      const GraphInfo::Node node = read_node(nodes[at]);
      Report::Node& left = listed.emplace_back(description_of(node), node.provider);
      left.reason = entry(reader_->reasons(), left.key(), "it is not part of a compiled partition");
    }
  }
  if (session_.report) session_.report->set_nodes("", std::move(listed));
  return groups;
}

std::vector<Creation::Group> Creation::claim_plain(Ort::ConstGraph graph) {
  std::vector<GraphInfo::Node> nodes;
  const Claim claim = ask_backend(graph, nodes);
  if (writer_ && offered_.empty()) writer_->note(graph, claim);
  reasons_.clear();
  if (session_.report || writer_ || !options_.shaping().empty()) {
    std::vector<Report::Node> listed;
    for (const size_t at : claim.order) {
      const Report::Node& node = listed.emplace_back(description_of(nodes.at(at)),
                                                     nodes[at].provider, claim.reasons.at(at));
      op_types_.insert(lower_case(node.op_type)), node_names_.insert(node.name);
      if (!node.reason.empty()) reasons_[node.key()] = node.reason;
    }
    if (session_.report) session_.report->set_nodes(offered_, std::move(listed));
  }
  std::vector<Group> groups;
  for (const std::vector<size_t>& positions : claim.groups) groups.push_back({positions});
  return groups;
}

Claim Creation::ask_backend(Ort::ConstGraph graph, std::vector<GraphInfo::Node>& nodes) {
  const auto decline = [&](const std::string& reason) {
    return declining((nodes = read_nodes(graph)).size(), reason);
  };
  const auto is_this_model = [&](const std::string& pattern) {
    return matches_path(pattern, graph.GetModelPath());
  };
  if (std::ranges::any_of(options_.names("exclude_models"), is_this_model))
    return decline("exclude_models matches its model");
  if (writer_ && !offered_.empty())  // ONNX Runtime would not save its partitions
    return decline("a body is lowered when the compiled model is opened");
  if (writer_ && partitions_ > 0)  // and would forget the earlier ones for these
    return decline("ONNX Runtime offered it again after the compiled file was written");
  try {
    backend();
  } catch (const NoPython& error) {
    no_python_ = error;
    if (!offered_.empty() || has_fixed_options_) return decline("no Python can lower it");
    fail(Cause::InvalidInput, "a model that is not compiled needs Python, but ", error.what(),
         ", or run `onednn-ep compile` on the model");
  }
  std::vector<Ort::Value> keep;
  GraphInfo info;
  try {
    info = read_graph(graph, keep);
    mark_shared_constants(info, session_options_);
  } catch (...) {
    const Error failure = current_error();
    if (failure.cause == Cause::OutOfMemory) throw;
    const std::string reason = "its graph could not be read: " + valid_text(failure.what());
    host_.warn("every node is left to the CPU provider, since " + reason);
    return decline(reason);
  }
  const Claim claim = backend().claim(info);
  nodes = std::move(info.nodes);
  return claim;
}

std::vector<Partition> Creation::compile(std::span<const OrtGraph*> graphs,
                                         std::span<const OrtNode*> fused, OrtNode** contexts) {
  std::vector<Partition> partitions = is_compiled_ && offered_.empty()
                                          ? open_contexts(graphs, fused)
                                          : lower(graphs, fused, contexts);
  if ((awaited_ -= std::ssize(graphs)) <= 0) finish();
  return partitions;
}

std::vector<Partition> Creation::open_contexts(std::span<const OrtGraph*> graphs,
                                               std::span<const OrtNode*> fused) {
  std::vector<Partition> partitions;
  for (size_t i = 0; i < graphs.size(); ++i) {
    const auto& context = (*reader_)[Ort::ConstGraph(graphs[i]).GetNodes().front()];
    const Partition& partition =
        partitions.emplace_back(partition_of(next_name(), context.executable, context.inputs,
                                             context.outputs, Ort::ConstNode(fused[i])));
    if (session_.report)
      session_.report->add_partition(partition.name, "", context.description, context.executable);
  }
  return partitions;
}

std::vector<Partition> Creation::lower(std::span<const OrtGraph*> graphs,
                                       std::span<const OrtNode*> fused, OrtNode** contexts) {
  std::vector<Ort::Value> keep;
  std::vector<GraphInfo> infos;
  Names names;
  for (size_t i = 0; i < graphs.size(); ++i) {
    GraphInfo& info = infos.emplace_back(read_graph(Ort::ConstGraph(graphs[i]), keep));
    info.path = offered_;
    info.inputs = names_of(Ort::ConstNode(fused[i]).GetInputs());
    info.outputs = names_of(Ort::ConstNode(fused[i]).GetOutputs());
    names.push_back(next_name());
  }
  const LoadOptions options = load_options();
  std::vector<Program> programs;
  Description description{{}, reasons_};
  backend().lower(infos, names, [&](Lowered lowered) {
    programs = std::move(lowered.programs);
    pack(programs, options);
    for (size_t i = 0; i < lowered.descriptions.size() && (session_.report || writer_); ++i)
      description.partitions.push_back(
          description_of(infos[i], std::move(lowered.descriptions[i])));
  });
  if (writer_) {
    for (Program& program : programs) note_arrangements(program, options.tuning);
    write_file(programs, options_.shaping(), description,
               [&](const FileImage& image) { writer_->write(image, fused, contexts); });
  }
  const auto executables = make_executables(std::move(programs), options);
  std::vector<Partition> partitions;
  for (size_t i = 0; i < infos.size(); ++i) {
    partitions.push_back(partition_of(names[i], executables.at(i), infos[i].inputs,
                                      infos[i].outputs, Ort::ConstNode(fused[i])));
    if (session_.report)
      session_.report->add_partition(names[i], offered_, description.partitions[i], executables[i]);
  }
  return partitions;
}

void Creation::warn_of_unmatched_names() {
  for (const std::string option : {"exclude_ops", "exclude_nodes", "f32_nodes"}) {
    Names unmatched = options_.names(option);
    std::erase_if(unmatched, [&](const std::string& name) {
      return option == "exclude_ops" ? op_types_.contains(lower_case(name))
                                     : node_names_.contains(name);
    });
    if (!unmatched.empty()) host_.warn(option + " matches no node with: " + listed(unmatched));
  }
}

// ONNX Runtime tells us of no other end to creation than that of the main graph.
void Creation::finish() {
  if (!offered_.empty()) return;
  backend_ = nullptr;
  if (!has_fixed_options_) warn_of_unmatched_names();
  if (options_.word("precision") == "bf16" && !processor().bf16)
    host_.warn("this processor has no bf16 instructions, so precision=bf16 runs in f32");
  if (no_python_) {
    host_.warn(std::string("the bodies of If, Loop and Scan run on the CPU provider, since ") +
               no_python_->what());
  }
  if (session_.report) session_.report->finish(model_, options_);
}

const char* Creation::finish_writing() {
  if (writer_) writer_->publish();
  return (compatibility_ = compatibility_text(options_)).c_str();
}

}  // namespace ep
