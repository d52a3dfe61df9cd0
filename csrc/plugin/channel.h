// What a host that is not Python and its child say to each other, over a socket.
#pragma once

#include "base/files.h"
#include "plugin/backend.h"
#include "program/json.h"

namespace ep {

// The child's first words. The number changes with the messages.
constexpr std::string_view kGreeting = "onednn-ep " EP_VERSION " child 1\n";

// The other end has gone.
struct ChannelClosed : std::exception {};

class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}

  void send(Bytes bytes);
  void receive(std::span<std::byte> bytes);
  Block receive_block(int64_t size);

  void send_message(const Json& message);
  Json receive_message();

  // A message holds only the types and shapes of tensors, whose contents follow it. A constant's go
  // once, and then serve for the partitions of its graph too.
  void send_contents(const std::vector<GraphInfo>& graphs);
  void receive_contents(std::vector<GraphInfo>& graphs);
  void send_contents(const BorrowedTensor& tensor);
  void receive_contents(BorrowedTensor& tensor);
  void forget_contents() { constants_.clear(), blocks_.clear(); }

 private:
  int socket_;
  std::map<std::string, const void*> constants_;
  std::vector<Block> blocks_;
};

void to_json(Json& json, const GraphInfo& graph);
void from_json(const Json& json, GraphInfo& graph);
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BorrowedTensor, type, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Claim, groups, awaited, order, reasons)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Backend::Settings, options, configuration,
                                   has_extended_optimisations, describes, stores, dump_folder,
                                   is_child)

}  // namespace ep
