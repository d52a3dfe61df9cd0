#include "plugin/compute.h"

#include <unistd.h>

#include "plugin/host.h"

namespace ep {
namespace {

class KernelArguments final : public Arguments {
 public:
  KernelArguments(OrtKernelContext* context, const Partition& partition)
      : context_(context), partition_(partition) {}

  Input input(int index) override {
    const Ort::ConstValue value = context_.GetInput(partition_.inputs[index].index);
    ONNXTensorElementDataType type;
    const int64_t* shape = nullptr;
    size_t rank = 0;
    Ort::ThrowOnError(
        Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &shape, &rank));
    return {value.GetTensorRawData(), {shape, rank}};
  }

  void* output(int index, DType type, const Dims& shape) override try {
    const int place = partition_.outputs[index].index;
    if (place == kAbsent) return unread_.emplace_back(Tensor{type, shape, {}}.bytes()).data();
    return context_.GetOutput(place, shape).GetTensorMutableRawData();
  } catch (const Ort::Exception& error) {  // a bound output of another shape, or no memory
    fail(Cause::InvalidInput, "output ", index, " of shape ", shape, ": ", error.what());
  }

 private:
  Ort::KernelContext context_;
  const Partition& partition_;
  std::vector<Block> unread_;
};

void dispatch(const void* context, void (*body)(void*, size_t), size_t count, void* data) {
  Ort::ThrowOnError(Ort::GetApi().KernelContext_ParallelFor(
      static_cast<const OrtKernelContext*>(context), body, count, 0, data));
}

struct ComputeInfo : OrtNodeComputeInfo {
  std::shared_ptr<Session> session;
  Partition partition;

  std::string save_inputs(KernelArguments& arguments) const {
    const Program& program = partition.executable->program();
    std::vector<BorrowedTensor> inputs;
    Names names;
    for (int index = 0; index < std::ssize(program.inputs); ++index) {
      const auto [data, shape] = arguments.input(index);
      inputs.push_back(
          {program.types[program.inputs[index]], Dims(shape.begin(), shape.end()), data});
      names.push_back(partition.inputs[index].name);
    }
    // A forked worker shares its parent's partitions, but has inputs of its own.
    const std::string worker = getpid() == session->creator ? "" : "." + text(getpid());
    return Host::current()
        .open_backend({.dump_folder = session->dump_folder})
        ->save_inputs(partition.name, partition.name + worker, names, inputs);
  }

  OrtStatus* explain_failure(KernelArguments& arguments) const noexcept {
    const Error error = current_error();
    std::string message = partition.name + ": " + error.what();
    if (session->saves_inputs != Session::SavesInputs::Never) {
      try {
        message += ". " + save_inputs(arguments);
      } catch (...) {
        message += std::string(". Its inputs could not be saved: ") + current_error().what();
      }
    }
    const OrtErrorCode code = error.cause == Cause::InvalidInput  ? ORT_INVALID_ARGUMENT
                              : error.cause == Cause::OutOfMemory ? ORT_FAIL
                                                                  : ORT_EP_FAIL;
    return Ort::GetApi().CreateStatus(code, message.c_str());
  }

  OrtStatus* compute(OrtKernelContext* context) const noexcept {
    const ApiScope scope(session->api);
    KernelArguments arguments(context, partition);
    try {
      if (session->saves_inputs == Session::SavesInputs::Always) save_inputs(arguments);
      WorkspacePool::Lease workspace(session->workspaces);
      partition.executable->run(arguments, *workspace,
                                {dispatch, context, 1, session->flush_denormals});
      return nullptr;
    } catch (...) {
      return explain_failure(arguments);
    }
  }
};

}  // namespace

OrtNodeComputeInfo* create_compute_info(std::shared_ptr<Session> session, Partition partition) {
  auto* info = new ComputeInfo{{}, std::move(session), std::move(partition)};
  info->ort_version_supported = ORT_API_VERSION;
  info->CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  info->Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return static_cast<ComputeInfo*>(self)->compute(context);
  };
  info->ReleaseState = [](OrtNodeComputeInfo*, void*) {};
  return info;
}

void release_compute_info(OrtNodeComputeInfo* info) { delete static_cast<ComputeInfo*>(info); }

}  // namespace ep
