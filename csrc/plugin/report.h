// A session's placement, instructions and times, for the log and for `report_dir`.
#pragma once

#include "plan/executable.h"
#include "plugin/options.h"

namespace ep {

class Report : public std::enable_shared_from_this<Report> {
 public:
  struct Node : NodeDescription {
    std::string provider = {};  // the one that has taken it already, if any
    std::string reason = {};    // for which it was declined, if it was
    std::string partition = {};
  };

  // Without a path there is only the log.
  explicit Report(std::filesystem::path path) : path_(std::move(path)) {}
  ~Report();

  // `graph` is empty for the main one.
  void set_nodes(const std::string& graph, std::vector<Node> nodes);
  void add_partition(const std::string& name, const std::string& graph,
                     PartitionDescription description,
                     std::shared_ptr<const Executable> executable);
  // Prints the log, and saves the file. That is saved again, with the times, when this object goes
  // or else when the process exits.
  void finish(const std::string& model, const Options& options);

 private:
  struct Partition : PartitionDescription {
    std::string name, graph;
    std::shared_ptr<const Executable> executable;
  };

  std::string log() const;
  void save() const;
  void save_quietly() const noexcept;
  void save_at_exit();

  const std::filesystem::path path_;
  std::string model_;
  Options options_;
  int owner_ = 0;                                    // the process that finished it
  std::map<std::string, std::vector<Node>> graphs_;  // the main one comes first
  std::vector<Partition> partitions_;
};

}  // namespace ep
