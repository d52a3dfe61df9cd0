// What the plugin asks of whoever makes the decisions. No ONNX Runtime or Python type crosses here.
#pragma once

#include <map>
#include <optional>

#include "plan/executable.h"

namespace ep {

constexpr const char* kProviderName = "OneDnnExecutionProvider";

// Dense, row-major data that belongs to ONNX Runtime and lasts only as long as the call.
struct BorrowedTensor {
  DType type;
  Dims shape;
  const void* data;
  std::shared_ptr<const Mapping> mapping = {};  // if it is external data, which then may stay
};

struct GraphInfo {
  using Attribute = std::variant<std::monostate, int64_t, float, std::string, Dims,
                                 std::vector<float>, std::vector<std::string>, BorrowedTensor>;
  struct Node {
    int64_t index;
    std::string name, op_type, domain, provider;
    int version;
    std::vector<std::string> inputs, outputs, implicit_inputs;
    std::map<std::string, Attribute> attributes;
  };
  struct Value {
    int type = 0;  // as ONNX numbers them; 0 if it is not a tensor
    std::optional<Dims> shape;
    std::optional<BorrowedTensor> constant;
    bool is_shared = false;      // the session options replace the constant
    bool is_unreadable = false;  // a constant whose contents we cannot get
  };

  std::string path;   // empty for the main graph
  std::string owner;  // the op type of the node whose body it is
  std::string model_path;
  int64_t ir_version;
  std::map<std::string, int64_t> opsets;
  std::vector<Node> nodes;
  std::map<std::string, Value> values;
  std::vector<std::string> inputs, outputs;  // of a partition, in the order of its arguments
};

struct Partition {
  std::string name;
  std::shared_ptr<Executable> executable;
};

// One for each session.
class Backend {
 public:
  enum class SavesInputs { Never, OnFailure, Always };
  struct Settings {
    bool keeps_arena = true;
    SavesInputs saves_inputs = SavesInputs::Never;
  };

  virtual ~Backend() = default;
  virtual Settings settings() = 0;
  // Groups of positions in `graph.nodes`, each to become a partition.
  virtual std::vector<std::vector<size_t>> claim(const GraphInfo& graph) = 0;
  // Instead of that, for a graph that could not be read.
  virtual void decline(const std::string& reason) = 0;
  virtual std::vector<Partition> compile(const std::vector<GraphInfo>& graphs) = 0;
  // Returns a sentence that names the files.
  virtual std::string save_inputs(const std::string& partition,
                                  const std::vector<BorrowedTensor>& inputs) = 0;
};

// Takes the session's configuration entries.
using OpenBackend = std::unique_ptr<Backend> (*)(const std::map<std::string, std::string>&);

}  // namespace ep
