// A session's placement, instructions and times, for the log and for `report_dir`.
#pragma once

#include "plan/executable.h"
#include "plugin/options.h"

namespace ep {

class Report {
 public:
  struct Node : NodeDescription {
    std::string provider = {};  // the one that has taken it already, if any
    std::string reason = {};    // for which it was declined, if it was
    std::string partition = {};
  };

  // Without a path there is only the log.
  // The file is saved, with the times, when this object goes or else when the process exits.
  static std::shared_ptr<Report> open(std::filesystem::path path, const Options& options);
  ~Report();

  // `graph` is empty for the main one.
  void set_nodes(const std::string& graph, std::vector<Node> nodes);
  void add_partition(const std::string& name, const std::string& graph,
                     PartitionDescription description,
                     std::shared_ptr<const Executable> executable);
  // Prints the log, and saves the file. It is never called if no node is left to offer.
  void finish(const std::string& model, const Options& options);

 private:
  struct Partition : PartitionDescription {
    std::string name, graph;
    std::shared_ptr<const Executable> executable;
  };

  Report(std::filesystem::path path, const Options& options);

  std::string log() const;
  void save() const;
  void save_quietly() const noexcept;

  const std::filesystem::path path_;
  std::string model_;
  Options options_;
  const int owner_;                                  // the process that opened it
  std::map<std::string, std::vector<Node>> graphs_;  // the main one comes first
  std::vector<Partition> partitions_;
};

}  // namespace ep
