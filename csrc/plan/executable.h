// A loaded Program, with its cache of plans. Any number of threads may run it at once.
#pragma once

#include <atomic>
#include <span>

#include "plan/plan_cache.h"
#include "plan/planner.h"
#include "plan/workspace.h"

namespace ep {

// The caller's side of a run. All of its tensors are dense and row-major.
class Arguments {
 public:
  struct Input {
    const void* data;
    std::span<const int64_t> shape;
  };

  virtual Input input(int index) = 0;
  virtual void* output(int index, DType type, const Dims& shape) = 0;

 protected:
  ~Arguments() = default;
};

class Executable {
 public:
  struct Measurement {
    std::atomic<int64_t> nanoseconds = 0;
    std::atomic<int64_t> spread_nanoseconds = 0;  // each step's over the threads that it could use
    std::atomic<int64_t> flops = 0;
    std::atomic<const char*> kernel = "";
  };

  // The Program has been verified, and its constants are packed: see kernels/load.h.
  Executable(Program program, const PlanSettings& settings);

  void run(Arguments& arguments, Workspace& workspace, ThreadPool pool);

  const Program& program() const { return program_; }
  int64_t runs() const { return runs_; }
  // One for each instruction, summed over all runs; empty unless measuring.
  const std::vector<Measurement>& measurements() const { return measurements_; }
  // By position, from the newest plan of each instruction; empty unless measuring.
  std::map<int, InstructionShapes> shapes() const;

 private:
  class Run;
  class Steps;

  void record(const Step& step, int64_t nanoseconds);
  void take_shapes(Plan& plan);

  const Program program_;
  const PlanSettings settings_;
  const ProgramStages stages_;
  PlanCache whole_plans_, prologue_plans_, main_plans_;
  std::vector<Measurement> measurements_;
  std::atomic<int64_t> runs_ = 0;
  std::map<int, InstructionShapes> shapes_;
};

}  // namespace ep
