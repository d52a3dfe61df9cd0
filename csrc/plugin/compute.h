// Runs one partition for ONNX Runtime.
#pragma once

#include "plugin/backend.h"
#include "plugin/ort.h"
#include "plugin/report.h"

namespace ep {

// What all the partitions of a session share.
struct Session {
  enum class SavesInputs { Never, OnFailure, Always };

  const OrtApi* api = &Ort::GetApi();
  bool keeps_arena = true, flush_denormals = false;
  SavesInputs saves_inputs = SavesInputs::Never;
  std::string dump_folder;
  int creator = 0;                 // the process
  std::shared_ptr<Report> report;  // if one is wanted
  WorkspacePool workspaces;
};

struct Partition {
  // One of the Program's inputs or outputs.
  struct Argument {
    std::string name;
    int index;  // among the fused node's, or kAbsent for an output that nothing reads
  };

  std::string name;
  std::shared_ptr<Executable> executable;
  std::vector<Argument> inputs, outputs;
};

OrtNodeComputeInfo* create_compute_info(std::shared_ptr<Session> session, Partition partition);
void release_compute_info(OrtNodeComputeInfo* info);

}  // namespace ep
