// Anybody can make a file's checksums right, so nothing in it is trusted. What is not checked here
// is left to `verify`, and to kernels/load.cpp.
#include <charconv>

#include "base/text.h"
#include "program/file.h"
#include "program/json.h"

namespace ep {
namespace {

constexpr int64_t kLargestSize = int64_t{1} << 48;  // so that rounding one up cannot overflow
constexpr int kDeepestNesting = 8;

int64_t number(const Json& json, int64_t least = INT64_MIN, int64_t most = INT64_MAX) {
  require(json.is_number_integer(), "a whole number is expected, and not a ", json.type_name());
  const auto value = json.get<int64_t>();
  require(least <= value && value <= most, "the number ", value, " is out of range");
  return value;
}

const Json::array_t& elements(const Json& json) { return json.get_ref<const Json::array_t&>(); }
const std::string& word(const Json& json) { return json.get_ref<const std::string&>(); }

template <class T = int64_t>
std::vector<T> numbers(const Json& json, int64_t least = INT64_MIN, int64_t most = INT64_MAX) {
  std::vector<T> result;
  for (const Json& one : elements(json)) result.push_back(static_cast<T>(number(one, least, most)));
  return result;
}

DType type_named(const Json& json, Types allowed = kAnyType) {
  const auto type = std::ranges::find(kAllTypes, word(json), name_of);
  require(type != std::end(kAllTypes) && allowed.contains(*type), "the type '",
          printable(word(json)), "' is out of place");
  return *type;
}

AttributeValue read_attribute(const Json& json) {
  if (json.is_string()) return printable(word(json));
  if (json.is_array()) return numbers(json);
  if (!json.is_object()) return number(json);
  const std::string& digits = word(json.at("real"));
  double real = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), real);
  require(error == std::errc() && !*end, "'", printable(digits), "' is not a real number");
  return real;
}

Axes read_axes(const Json& json) {
  const Axes axes{numbers(json.at("shape"), 0, kLargestSize),
                  numbers(json.at("strides"), 0, kLargestSize)};
  require(!axes.shape.empty() && axes.shape.size() == axes.strides.size(),
          "an arrangement needs a stride for each size");
  return axes;
}

Coding read_coding(const Json& json) {
  const auto zeros = std::ranges::find(kZerosNames, word(json.at("zeros")));
  require(zeros != std::end(kZerosNames), "a coding has unknown zeros");
  return {number(json.at("bits"), 2, 8), number(json.at("group"), 16, 1 << 16),
          type_named(json.at("scale_type"), {DType::F32, DType::F16, DType::BF16}),
          static_cast<Coding::Zeros>(zeros - kZerosNames), number(json.at("shared_zero"), 0, 255)};
}

WeightLayout read_layout(const Json& json) {
  WeightLayout layout{type_named(json.at("type"), {DType::F32, DType::BF16, DType::I8}),
                      number(json.at("matrices"), 0, kLargestSize),
                      number(json.at("depth"), 0, kLargestSize),
                      number(json.at("columns"), 0, kLargestSize),
                      number(json.at("block"), 1, INT32_MAX),
                      number(json.at("interleave"), 1, 4),
                      number(json.at("depth_multiple"), 1, 64),
                      json.value("rounded", false)};
  if (json.contains("narrow"))
    layout.narrow = type_named(json["narrow"], {DType::F16, DType::BF16});
  if (json.contains("coding")) layout.coding = read_coding(json["coding"]);
  require((layout.interleave == 1 || layout.interleave * size_of(layout.type) == 4) &&
              layout.depth_multiple % layout.interleave == 0 &&
              (layout.type == DType::F32 || !(layout.narrow || layout.coding)),
          "a weight's layout contradicts itself");
  checked_multiply(layout.all_panels(), layout.block * 4);  // the sums' bytes
  return layout;
}

// The weights that all the Programs of a file share.
class Store {
 public:
  Store(const Json& weights, Bytes data, std::shared_ptr<const void> owner)
      : data_(data), owner_(std::move(owner)) {
    for (const Json& json : elements(weights)) {
      const WeightLayout layout = read_layout(json);
      require(layout.sums_offset() <= std::ssize(data_), "a weight is larger than the file");
      weights_.push_back(at_offset(json, layout, layout.bytes()));
    }
  }

  std::shared_ptr<const Weight> packed(const Json& index) const {
    return weights_[number(index, 0, std::ssize(weights_) - 1)];
  }

  std::shared_ptr<const Weight> plain(const Json& constant, const Tensor& tensor) const {
    return at_offset(constant, WeightLayout::plain(tensor.type, tensor.count()), tensor.bytes());
  }

 private:
  std::shared_ptr<const Weight> at_offset(const Json& json, const WeightLayout& layout,
                                          int64_t bytes) const {
    const int64_t offset = number(json.at("offset"), 0, std::ssize(data_));
    require(offset % kCacheLine == 0 && bytes <= std::ssize(data_) - offset,
            "a weight is misplaced");
    return std::make_shared<Weight>(layout, data_.data() + offset, owner_);
  }

  Bytes data_;
  std::shared_ptr<const void> owner_;
  std::vector<std::shared_ptr<const Weight>> weights_;
};

class ProgramReader {
 public:
  ProgramReader(const Store& store, bool keeps_all_bodies)
      : store_(store), keeps_all_bodies_(keeps_all_bodies) {}

  Program read(const Json& json) && {
    for (const Json& name : elements(json.at("types"))) program_.types.push_back(type_named(name));
    program_.inputs = values(json.at("inputs"));
    for (const Json& constant : elements(json.at("constants"))) read_constant(constant);
    for (const Json& instruction : elements(json.at("instructions"))) {
      append(instruction, program_.instructions, 0);
      ++line_;
    }
    for (const Instruction& one : program_.instructions) program_.output_count += one.is("output");
    return std::move(program_);
  }

 private:
  int last_value() const { return static_cast<int>(program_.types.size()) - 1; }
  std::vector<int> values(const Json& json, int least = 0) const {
    return numbers<int>(json, least, last_value());
  }

  void read_constant(const Json& json) {
    const int value = static_cast<int>(number(json.at("value"), 0, last_value()));
    Tensor tensor{program_.types[value], numbers(json.at("shape"), 0), {}};
    (void)tensor.bytes();  // refuses an impossible shape
    tensor.strides = dense_strides(tensor.shape, row_major(tensor.rank()));
    const auto plain = json.contains("offset") ? store_.plain(json, tensor) : nullptr;
    program_.constants[value] = {tensor, plain ? plain->data : nullptr, nullptr, plain};
  }

  void append_all(const Json& json, const char* field, std::vector<Instruction>& list, int depth) {
    if (!json.contains(field)) return;
    for (const Json& member : elements(json[field])) append(member, list, depth + 1);
  }

  void append(const Json& json, std::vector<Instruction>& list, int depth) {
    require(depth <= kDeepestNesting, "its instructions are nested too deeply");
    const Kind* kind = Kind::named(word(json.at("kind")));
    if (kind && (kind->lasting || !knows_only_lasting_kinds))
      return list.push_back(read_instruction(json, *kind, depth));
    require(json.contains("body"), "this release does not know the instruction '",
            printable(word(json.at("kind"))), "'");
    append_all(json, "body", list, depth);
    append_all(json, "epilogue", list, depth);
  }

  Instruction read_instruction(const Json& json, const Kind& kind, int depth) {
    Instruction instruction;
    instruction.kind = &kind, instruction.line = line_;
    instruction.node = printable(word(json.at("node")));
    instruction.inputs = values(json.at("inputs"), kAbsent);
    instruction.outputs = values(json.at("outputs"));
    if (json.contains("attributes")) {
      for (const auto& [name, value] : json["attributes"].get_ref<const Json::object_t&>())
        instruction.attributes[printable(name)] = read_attribute(value);
    }
    if (kind.form == Form::Fused || keeps_all_bodies_)
      append_all(json, "body", instruction.body, depth);
    append_all(json, "epilogue", instruction.epilogue, depth);
    if (json.contains("weight")) instruction.weight = store_.packed(json["weight"]);
    if (json.contains("arrangement")) {
      const Json& axes = json["arrangement"];
      instruction.arrangement = {{},
                                 read_axes(axes.at("batch")),
                                 read_axes(axes.at("depth")),
                                 read_axes(axes.at("columns"))};
    }
    return instruction;
  }

  const Store& store_;
  const bool keeps_all_bodies_;
  Program program_;
  int line_ = 0;
};

template <class Read>
auto read_json(Bytes section, Read read) try {
  const auto* start = reinterpret_cast<const char*>(section.data());
  return read(Json::parse(start, start + section.size()));
} catch (const Json::exception& error) {
  constexpr size_t kLongest = 200;  // it may quote the whole section
  fail(Cause::InvalidInput,
       "it is malformed: ", printable(std::string_view(error.what()).substr(0, kLongest)));
}

}  // namespace

bool knows_only_lasting_kinds = false;

File::File(Bytes bytes, std::shared_ptr<const void> owner)
    : sections_(bytes), size_(std::ssize(bytes)), owner_(std::move(owner)) {}

Entries File::options() const {
  return read_json(sections_["options"], [](const Json& json) { return json.get<Entries>(); });
}

Description File::description() const {
  return read_json(sections_["about"], [](const Json& json) { return json.get<Description>(); });
}

std::vector<Program> File::programs(bool keeps_all_bodies) const {
  return read_json(sections_["programs"], [&](const Json& json) {
    const Store store(json.at("weights"), sections_["data"], owner_);
    std::vector<Program> programs;
    for (const Json& one : elements(json.at("programs")))
      programs.push_back(ProgramReader(store, keeps_all_bodies).read(one));
    return programs;
  });
}

}  // namespace ep
