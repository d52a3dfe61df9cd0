#include "kernels/gemm/primitive.h"

#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <set>

namespace ep {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

// The newest primitives outlive their plans, for the sessions that follow.
constexpr int64_t kRecentBytes = 12 << 20;
// oneDNN does not survive a failed allocation while it makes a primitive, so we try a larger first.
constexpr int64_t kProbeBytes = 4 << 20;
constexpr std::array kArguments{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD,
                                DNNL_ARG_BIAS};

// Tiles are already spread over ONNX Runtime's pool, so oneDNN works on the calling thread.
struct CallingThread : dnnl::threadpool_interop::threadpool_iface {
  int get_num_threads() const override { return 1; }
  bool get_in_parallel() const override { return false; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    for (int i = 0; i < count; ++i) body(i, count);
  }
};

// Never destroyed: sessions may outlive static destructors.
struct Library {
  Library() {
    // We report errors ourselves, and keep our own cache.
    if (!std::getenv("ONEDNN_VERBOSE") && !std::getenv("DNNL_VERBOSE")) dnnl_set_verbose(0);
    dnnl::set_primitive_cache_capacity(0);
    engine = dnnl::engine(dnnl::engine::kind::cpu, 0);
  }

  dnnl::engine engine;
  CallingThread calling_thread;
  WeakTable<Primitive> alive;
  std::array<std::shared_ptr<const Primitive>, kRecentBytes / Primitive::kBytes> recent;
  std::set<std::string> kernel_names;
};

Library& library() {
  static Library* instance = new Library;
  return *instance;
}

// oneDNN takes pointers through memory objects, which threads cannot share. Each thread keeps
// those of the primitives that it ran last.
struct ThreadState {
  struct Binding {
    int64_t serial = 0;
    std::array<memory, kArguments.size()> memories;
  };

  dnnl::stream stream =
      dnnl::threadpool_interop::make_stream(library().engine, &library().calling_thread);
  std::array<Binding, 128> bindings;
};

memory::data_type onednn_type(DType type) {
  if (type == DType::BF16) return memory::data_type::bf16;
  if (type == DType::U8) return memory::data_type::u8;
  return type == DType::I8 ? memory::data_type::s8 : memory::data_type::f32;
}

Tag weights_tag(const Primitive::Shape& shape) {
  // By interleave (1, 2, 4), then by block (16, 32, 64).
  static constexpr Tag kTags[3][3] = {{Tag::BA16a16b, Tag::BA16a32b, Tag::BA16a64b},
                                      {Tag::BA16a16b2a, Tag::BA16a32b2a, Tag::BA16a64b2a},
                                      {Tag::BA16a16b4a, Tag::BA16a32b4a, Tag::BA16a64b4a}};
  return kTags[2 / size_of(shape.right_type)][shape.block / 32];
}

dnnl::primitive_attr attributes_of(const Primitive::Shape& shape) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  dnnl::post_ops post_ops;
  if (shape.low == 0 && shape.high == simd::kInfinity) {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
  } else if (shape.low != -simd::kInfinity || shape.high != simd::kInfinity) {
    post_ops.append_eltwise(dnnl::algorithm::eltwise_clip, shape.low, shape.high);
  }
  attributes.set_post_ops(post_ops);
  return attributes;
}

// Empty where oneDNN would fall back to a kernel that is hundreds of times slower.
dnnl::primitive_desc describe(const Primitive::Shape& shape) {
  (void)Block(kProbeBytes);
  dnnl_threadpool_interop_set_max_concurrency(1);
  const bool is_int8 = shape.right_type == DType::I8;
  const auto left = onednn_type(is_int8 ? DType::U8 : shape.right_type);
  const auto out = is_int8 ? memory::data_type::s32 : memory::data_type::f32;
  const dnnl::matmul::primitive_desc description(
      library().engine, {{shape.rows, shape.depth}, left, {shape.left_pitch, 1}},
      {{shape.depth, shape.columns}, onednn_type(shape.right_type), weights_tag(shape)},
      shape.bias ? memory::desc({1, shape.columns}, out, {shape.columns, 1}) : memory::desc(),
      {{shape.rows, shape.columns}, out, {shape.out_pitch, 1}}, attributes_of(shape),
      /*allow_empty=*/true);
  const bool is_fast =
      description && std::string_view(description.impl_info_str()).starts_with("brg");
  return is_fast ? dnnl::primitive_desc(description) : dnnl::primitive_desc();
}

// A copy that lives as long as the process.
const char* lasting_name(const std::string& name) {
  auto& names = library().kernel_names;
  const std::lock_guard lock(cache_mutex());
  return names.insert(name).first->c_str();
}

}  // namespace

struct Primitive::Parts {
  dnnl::primitive primitive;
  std::array<memory::desc, kArguments.size()> descriptions;
  int arguments;
  const char* kernel;
  int64_t serial;
};

std::shared_ptr<const Primitive> Primitive::get(const Shape& shape) try {
  static std::atomic<int64_t> serials = 0;
  const CacheKey key{static_cast<int64_t>(shape.right_type),
                     shape.block,
                     shape.rows,
                     shape.depth,
                     shape.columns,
                     shape.left_pitch,
                     shape.out_pitch,
                     shape.bias,
                     std::bit_cast<int32_t>(shape.low),
                     std::bit_cast<int32_t>(shape.high)};
  if (auto found = library().alive.find(key)) return found;
  const dnnl::primitive_desc description = describe(shape);
  if (!description) return nullptr;
  auto parts = std::make_unique<Parts>();
  parts->primitive = dnnl::primitive(description);
  parts->arguments = static_cast<int>(kArguments.size()) - !shape.bias;
  for (int i = 0; i < parts->arguments; ++i) {
    parts->descriptions[i] = description.query_md(dnnl::query::exec_arg_md, kArguments[i]);
  }
  parts->kernel = lasting_name(description.impl_info_str());
  const int64_t serial = parts->serial = ++serials;

  const auto made = std::make_shared<const Primitive>(std::move(parts));
  library().alive.insert(key, made);
  auto replaced = made;  // destroyed after the lock is released
  const std::lock_guard lock(cache_mutex());
  library().recent[serial % library().recent.size()].swap(replaced);
  return made;
} catch (const dnnl::error&) {
  return nullptr;  // as for ever on a thread where oneDNN once found no memory for its code
}

bool Primitive::has_fast_int8() {
  static const bool fast = bool(describe({DType::I8, 32, 32, 64, 64, 64, 64}));
  return fast;
}

Primitive::Primitive(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

Primitive::~Primitive() = default;

void Primitive::run(const void* left, const void* right, const float* bias, void* out,
                    void* scratchpad) const {
  thread_local const auto state = std::make_unique<ThreadState>();
  ThreadState::Binding& binding = state->bindings[parts_->serial % state->bindings.size()];
  if (binding.serial != parts_->serial) {
    binding.serial = 0;
    for (int i = 0; i < parts_->arguments; ++i) {
      binding.memories[i] = memory(parts_->descriptions[i], library().engine, DNNL_MEMORY_NONE);
    }
    binding.serial = parts_->serial;
  }
  const void* pointers[] = {left, right, out, scratchpad, bias};
  dnnl_exec_arg_t arguments[kArguments.size()];
  for (int i = 0; i < parts_->arguments; ++i) {
    binding.memories[i].set_data_handle(const_cast<void*>(pointers[i]));
    arguments[i] = {kArguments[i], binding.memories[i].get()};
  }
  const dnnl_status_t status = dnnl_primitive_execute(parts_->primitive.get(), state->stream.get(),
                                                      parts_->arguments, arguments);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  ensure(status == dnnl_success, "oneDNN failed with status ", static_cast<int>(status));
}

int64_t Primitive::scratchpad_bytes() const {
  return static_cast<int64_t>(parts_->descriptions[3].get_size());
}

const char* Primitive::kernel() const { return parts_->kernel; }

}  // namespace ep
