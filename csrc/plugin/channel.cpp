#include "plugin/channel.h"

#include <sys/socket.h>
#include <unistd.h>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    if (!in.is_null()) value = in.get<T>();
  }
};

// As the number of its alternative, and then that.
template <class... Types>
struct nlohmann::adl_serializer<std::variant<std::monostate, Types...>> {
  using Variant = std::variant<std::monostate, Types...>;

  static void to_json(json& out, const Variant& value) {
    out = json::array({value.index()});
    ((std::holds_alternative<Types>(value) ? out.push_back(std::get<Types>(value)) : void()), ...);
  }
  static void from_json(const json& in, Variant& value) {
    size_t index = 0;
    ((++index == in.at(0) ? void(value = in.at(1).get<Types>()) : void()), ...);
  }
};

namespace ep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GraphInfo::Node, index, name, op_type, domain, provider, version,
                                   inputs, outputs, implicit_inputs, attributes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GraphInfo::Value, type, shape, constant, is_shared,
                                   is_unreadable)

namespace {

struct Fields : GraphInfo {};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fields, path, owner, model_path, ir_version, opsets, nodes,
                                   values, inputs, outputs)

int64_t bytes_of(const BorrowedTensor& tensor) {
  return element_count(tensor.shape) * size_of(tensor.type);
}

// Calls `transfer` with each tensor whose contents have yet to cross, in one order on both sides.
template <class Graphs, class Transfer>
void for_new_tensors(Graphs& graphs, std::map<std::string, const void*>& constants,
                     Transfer transfer) {
  for (auto& graph : graphs) {
    for (auto& node : graph.nodes) {
      for (auto& [name, attribute] : node.attributes) {
        if (auto* tensor = std::get_if<BorrowedTensor>(&attribute)) transfer(*tensor);
      }
    }
    for (auto& [name, value] : graph.values) {
      if (!value.constant || constants.contains(name)) continue;
      transfer(*value.constant);
      constants[name] = value.constant->data;
    }
  }
}

}  // namespace

void to_json(Json& json, const GraphInfo& graph) { json = Fields{graph}; }
void from_json(const Json& json, GraphInfo& graph) { graph = json.get<Fields>(); }

void Channel::send(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (sent < 0) throw ChannelClosed();
    bytes = bytes.subspan(sent);
  }
}

void Channel::receive(std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t received = TEMP_FAILURE_RETRY(recv(socket_, bytes.data(), bytes.size(), 0));
    if (received <= 0) throw ChannelClosed();
    bytes = bytes.subspan(received);
  }
}

Block Channel::receive_block(int64_t size) {
  Block block(size);
  receive({block.data(), static_cast<size_t>(size)});
  return block;
}

// MessagePack, since a model's names need not be UTF-8.
void Channel::send_message(const Json& message) {
  const std::vector<uint8_t> bytes = Json::to_msgpack(message);
  const int64_t size[] = {std::ssize(bytes)};
  send(std::as_bytes(std::span(size)));
  send(std::as_bytes(std::span(bytes)));
}

Json Channel::receive_message() {
  int64_t size[1];
  receive(std::as_writable_bytes(std::span(size)));
  const Block block = receive_block(size[0]);
  const auto* start = reinterpret_cast<const uint8_t*>(block.data());
  return Json::from_msgpack(start, start + size[0]);
}

void Channel::send_contents(const BorrowedTensor& tensor) {
  send(Bytes(static_cast<const std::byte*>(tensor.data), bytes_of(tensor)));
}

void Channel::receive_contents(BorrowedTensor& tensor) {
  tensor.data = blocks_.emplace_back(receive_block(bytes_of(tensor))).data();
}

void Channel::send_contents(const std::vector<GraphInfo>& graphs) {
  for_new_tensors(graphs, constants_, [&](const BorrowedTensor& one) { send_contents(one); });
}

void Channel::receive_contents(std::vector<GraphInfo>& graphs) {
  for_new_tensors(graphs, constants_, [&](BorrowedTensor& one) { receive_contents(one); });
  for (GraphInfo& graph : graphs) {
    for (auto& [name, value] : graph.values) {
      if (value.constant) value.constant->data = constants_.at(name);
    }
  }
}

}  // namespace ep
