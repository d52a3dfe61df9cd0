#include "plugin/child.h"

#include "plugin/channel.h"
#include "plugin/host.h"
#include "plugin/python_process.h"
#include "program/file.h"

namespace ep {
namespace {

class ChildBackend final : public Backend {
 public:
  explicit ChildBackend(Settings settings) {
    settings.is_child = true;
    talk([&] { channel_.send_message(settings); });
  }

  Claim claim(const GraphInfo& graph) override {
    const std::vector graphs{graph};
    channel_.forget_contents();
    return ask({{"call", "claim"}, {"graphs", graphs}}, [&] { channel_.send_contents(graphs); });
  }

  void lower(const std::vector<GraphInfo>& graphs, const Names& names,
             const std::function<void(Lowered)>& use) override {
    const int64_t size = ask({{"call", "lower"}, {"graphs", graphs}, {"names", names}},
                             [&] { channel_.send_contents(graphs); });
    channel_.forget_contents();
    const Block block = talk([&] { return channel_.receive_block(size); });
    const File file(Bytes(block.data(), size), nullptr);
    Lowered lowered{file.programs(/*keeps_all_bodies=*/true), {}};
    for (PartitionDescription& one : file.description().partitions)
      lowered.descriptions.push_back(std::move(one.instructions));
    for (Program& program : lowered.programs) {
      for (auto& [value, constant] : program.constants) constant.plain = nullptr;  // only lent
    }
    use(std::move(lowered));
  }

  std::string save_inputs(const std::string& partition, const std::string& stem, const Names& names,
                          const std::vector<BorrowedTensor>& inputs) override {
    const Json request{{"call", "save_inputs"},
                       {"partition", partition},
                       {"stem", stem},
                       {"names", names},
                       {"inputs", inputs}};
    return ask(request, [&] {
      for (const BorrowedTensor& input : inputs) channel_.send_contents(input);
    });
  }

 private:
  template <class Exchange>
  std::invoke_result_t<Exchange> talk(Exchange exchange) try {
    return exchange();
  } catch (const ChannelClosed&) {
    Host::current().print(process_.take_output());
    fail(Cause::Fault, "the Python that lowers the model has ended, perhaps for lack of memory");
  }

  Json ask(const Json& request, const std::function<void()>& send_contents) {
    Json reply = talk([&] {
      channel_.send_message(request);
      send_contents();
      return channel_.receive_message();
    });
    Host::current().print(process_.take_output());
    if (reply.contains("error")) throw Error(reply["cause"], reply["error"]);
    return std::move(reply["result"]);
  }

  PythonProcess process_;
  Channel channel_{process_.socket()};
};

class Server {
 public:
  explicit Server(Channel& channel)
      : channel_(channel), backend_(Host::current().open_backend(channel.receive_message())) {}

  void answer(const Json& request) try {
    if (request["call"] == "claim") claim(request);
    if (request["call"] == "lower") lower(request);
    if (request["call"] == "save_inputs") save_inputs(request);
  } catch (const ChannelClosed&) {
    throw;
  } catch (...) {
    const Error error = current_error();
    channel_.send_message({{"error", error.what()}, {"cause", error.cause}});
  }

 private:
  void reply(const Json& result) { channel_.send_message({{"result", result}}); }

  std::vector<GraphInfo> graphs_of(const Json& request) {
    std::vector<GraphInfo> graphs = request["graphs"];
    channel_.receive_contents(graphs);
    return graphs;
  }

  void claim(const Json& request) {
    channel_.forget_contents();
    reply(backend_->claim(graphs_of(request).front()));
  }

  void lower(const Json& request) {
    backend_->lower(graphs_of(request), request["names"], [&](Lowered lowered) {
      Description description;
      for (auto& lines : lowered.descriptions)
        description.partitions.emplace_back().instructions = std::move(lines);
      for (Program& program : lowered.programs) make_dense(program);
      write_file(lowered.programs, {}, description, [&](const FileImage& image) {
        reply(image.size());
        for (const Bytes piece : image.pieces()) channel_.send(piece);
      });
    });
    channel_.forget_contents();  // before the host packs
  }

  void save_inputs(const Json& request) {
    std::vector<BorrowedTensor> inputs = request["inputs"];
    for (BorrowedTensor& input : inputs) channel_.receive_contents(input);
    reply(backend_->save_inputs(request["partition"], request["stem"], request["names"], inputs));
  }

  Channel& channel_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace

std::unique_ptr<Backend> open_child(const Backend::Settings& settings) {
  return std::make_unique<ChildBackend>(settings);
}

void serve_host(int socket) try {
  Channel channel(socket);
  channel.send(std::as_bytes(std::span(kGreeting)));
  for (Server server(channel);;) server.answer(channel.receive_message());
} catch (const ChannelClosed&) {
}

}  // namespace ep
