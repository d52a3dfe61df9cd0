// What the plugin asks of whoever lowers a model. No ONNX Runtime or Python type crosses here.
#pragma once

#include <map>
#include <optional>

#include "program/description.h"
#include "program/program.h"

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

// The answer to a graph. Its numbers are positions in `graph.nodes`.
struct Claim {
  std::vector<std::vector<size_t>> groups;  // each to become a partition
  // For each, other nodes that must run before it. Only a compiled model can see to that.
  std::vector<std::vector<size_t>> awaited;
  std::vector<size_t> order;  // a topological one
  Names reasons;              // for each node; empty for one that is taken
};

struct Lowered {
  std::vector<Program> programs;  // whose constants are borrowed
  std::vector<std::vector<InstructionDescription>> descriptions;
};

class Backend {
 public:
  struct Settings {
    Entries options = {};  // as they were given
    Entries configuration = {};
    bool has_extended_optimisations = true;
    bool describes = false;  // whether descriptions are wanted
    bool stores = false;     // whether the Programs go into a compiled model
    std::string dump_folder = {};
    bool is_child = false;  // whether they go to the host, which is in the encoding of a file too
  };

  virtual ~Backend() = default;
  virtual Claim claim(const GraphInfo& graph) = 0;
  // The partitions of the graph that was offered last. The constants last for the call of `use`.
  virtual void lower(const std::vector<GraphInfo>& graphs, const Names& names,
                     const std::function<void(Lowered)>& use) = 0;
  // As `<stem>.inputs.npz`. Returns a sentence that names the files.
  virtual std::string save_inputs(const std::string& partition, const std::string& stem,
                                  const Names& names,
                                  const std::vector<BorrowedTensor>& inputs) = 0;
};

}  // namespace ep
