#include "kernels/gemm/onednn_tile.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <oneapi/dnnl/dnnl.hpp>
#include <oneapi/dnnl/dnnl_threadpool.hpp>
#include <set>

#include "base/error.h"
#include "base/processor.h"

namespace ep {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

constexpr int64_t kCachedPrimitives = 512;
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
  Cache<OneDnnTile> products{kCachedPrimitives};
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
  std::array<Binding, 256> bindings;
};

memory::data_type onednn_type(DType type) {
  if (type == DType::BF16) return memory::data_type::bf16;
  if (type == DType::U8) return memory::data_type::u8;
  return type == DType::I8 ? memory::data_type::s8 : memory::data_type::f32;
}

Tag matmul_tag(const Format& format, bool batched) {
  // By interleave (1, 2, 4), then by block (16, 32, 64).
  static constexpr Tag kPlain[3][3] = {{Tag::BA16a16b, Tag::BA16a32b, Tag::BA16a64b},
                                       {Tag::BA16a16b2a, Tag::BA16a32b2a, Tag::BA16a64b2a},
                                       {Tag::BA16a16b4a, Tag::BA16a32b4a, Tag::BA16a64b4a}};
  static constexpr Tag kBatched[3][3] = {{Tag::aCB16b16c, Tag::aCB16b32c, Tag::aCB16b64c},
                                         {Tag::aCB16b16c2b, Tag::aCB16b32c2b, Tag::aCB16b64c2b},
                                         {Tag::aCB16b16c4b, Tag::aCB16b32c4b, Tag::aCB16b64c4b}};
  return (batched ? kBatched : kPlain)[format.interleave / 2][format.block / 32];
}

dnnl::primitive_attr attributes_of(const TileShape& shape) {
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

dnnl::primitive_desc describe(const TileShape& s) {
  dnnl_threadpool_interop_set_max_concurrency(1);
  const auto left = onednn_type(s.format.left_type()), right = onednn_type(s.format.right_type());
  const auto out =
      s.format.arithmetic == Arithmetic::Int8 ? memory::data_type::s32 : memory::data_type::f32;
  if (s.format.as_convolution) {
    ensure(s.batch == 1 && s.left_pitch == s.depth && s.out_pitch == s.columns && !s.bias,
           "a tile that runs as a convolution must be dense");
    const Tag packing = s.format.block == 8 ? Tag::OIhw2i8o4i : Tag::OIhw4i16o4i;
    return dnnl::convolution_forward::primitive_desc(
        library().engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        {{1, s.depth, 1, s.rows}, left, Tag::nhwc}, {{s.columns, s.depth, 1, 1}, right, packing},
        {{1, s.columns, 1, s.rows}, out, Tag::nhwc}, {1, 1}, {0, 0}, {0, 0}, attributes_of(s));
  }
  const auto dims = [&](int64_t batch, int64_t rows, int64_t columns) {
    return s.batch > 1 ? memory::dims{batch, rows, columns} : memory::dims{rows, columns};
  };
  const auto strides = [&](int64_t batch_pitch, int64_t pitch) {
    return dims(batch_pitch ? batch_pitch : s.rows * pitch, pitch, 1);
  };
  return dnnl::matmul::primitive_desc(
      library().engine,
      {dims(s.batch, s.rows, s.depth), left, strides(s.left_batch_pitch, s.left_pitch)},
      {dims(s.batch, s.depth, s.columns), right, matmul_tag(s.format, s.batch > 1)},
      s.bias ? memory::desc(dims(1, 1, s.columns), out, dims(s.columns, s.columns, 1))
             : memory::desc(),
      {dims(s.batch, s.rows, s.columns), out, strides(s.out_batch_pitch, s.out_pitch)},
      attributes_of(s));
}

bool has_fast_int8_matmul() {
  static const bool fast = [] {
    try {
      const Format format{Arithmetic::Int8, 32, 4, 64, false};
      const std::string_view kernel = describe({format, 32, 64, 64, 64, 64}).impl_info_str();
      return kernel.starts_with("brg");
    } catch (const dnnl::error&) {
      return false;
    }
  }();
  return fast;
}

}  // namespace

Format Format::choose(Arithmetic arithmetic, int64_t columns) {
  const bool avx512 = processor().avx512;
  if (arithmetic == Arithmetic::Int8 && !has_fast_int8_matmul()) {
    return {arithmetic, avx512 ? 16 : 8, 4, avx512 ? 16 : 8, true};
  }
  // Four vectors wide, unless most of that would be padding.
  const int64_t block = columns <= 16 ? 16 : columns <= 32 || !avx512 ? 32 : 64;
  const int64_t interleave = arithmetic == Arithmetic::Int8   ? 4
                             : arithmetic == Arithmetic::BF16 ? 2
                                                              : 1;
  return {arithmetic, block, interleave, 16 * interleave, false};
}

DType Format::left_type() const {
  return arithmetic == Arithmetic::Int8 ? DType::U8 : right_type();
}

DType Format::right_type() const {
  if (arithmetic == Arithmetic::Int8) return DType::I8;
  return arithmetic == Arithmetic::BF16 ? DType::BF16 : DType::F32;
}

simd::TileOp Format::converter(DType type) const {
  if (type != left_type()) return simd::find_op("cast", type, left_type());
  return arithmetic == Arithmetic::EmulatedBF16 ? simd::find_op("round_to_bf16", type, type)
                                                : nullptr;
}

struct OneDnnTile::Primitive {
  dnnl::primitive primitive;
  std::array<memory::desc, kArguments.size()> descriptions;
  int arguments;
  const char* kernel;
  int64_t serial;
};

std::shared_ptr<const OneDnnTile> OneDnnTile::get(const TileShape& s) {
  const CacheKey key{static_cast<int64_t>(s.format.right_type()),
                     s.format.block,
                     s.rows,
                     s.depth,
                     s.columns,
                     s.left_pitch,
                     s.out_pitch,
                     s.batch,
                     s.left_batch_pitch,
                     s.out_batch_pitch,
                     s.bias,
                     std::bit_cast<int32_t>(s.low),
                     std::bit_cast<int32_t>(s.high)};
  if (auto found = library().products.find(key)) return found;
  auto product = std::make_shared<const OneDnnTile>(s);
  library().products.insert(key, product, 1);
  return product;
}

OneDnnTile::OneDnnTile(const TileShape& shape) try {
  static std::atomic<int64_t> serials = 0;
  const dnnl::primitive_desc description = describe(shape);
  auto made = std::make_unique<Primitive>();
  made->primitive = dnnl::primitive(description);
  made->arguments = static_cast<int>(kArguments.size()) - !shape.bias;
  for (int i = 0; i < made->arguments; ++i) {
    made->descriptions[i] = description.query_md(dnnl::query::exec_arg_md, kArguments[i]);
  }
  made->serial = ++serials;
  made->kernel = kernel_name(description.impl_info_str());
  primitive_ = std::move(made);
} catch (const dnnl::error& error) {
  fail(error.status == dnnl_out_of_memory ? Cause::OutOfMemory : Cause::Fault,
       "oneDNN refused a tile of ", shape.rows, " x ", shape.depth, " x ", shape.columns, ": ",
       error.what());
}

OneDnnTile::~OneDnnTile() = default;

void OneDnnTile::run(const void* left, const void* right, const float* bias, void* out,
                     void* scratchpad) const {
  thread_local const auto state = std::make_unique<ThreadState>();
  ThreadState::Binding& binding = state->bindings[primitive_->serial % state->bindings.size()];
  if (binding.serial != primitive_->serial) {
    binding.serial = 0;
    for (int i = 0; i < primitive_->arguments; ++i) {
      binding.memories[i] = memory(primitive_->descriptions[i], library().engine, DNNL_MEMORY_NONE);
    }
    binding.serial = primitive_->serial;
  }
  const void* pointers[] = {left, right, out, scratchpad, bias};
  dnnl_exec_arg_t arguments[kArguments.size()];
  for (int i = 0; i < primitive_->arguments; ++i) {
    binding.memories[i].set_data_handle(const_cast<void*>(pointers[i]));
    arguments[i] = {kArguments[i], binding.memories[i].get()};
  }
  const dnnl_status_t status = dnnl_primitive_execute(
      primitive_->primitive.get(), state->stream.get(), primitive_->arguments, arguments);
  if (status == dnnl_out_of_memory) throw std::bad_alloc();
  ensure(status == dnnl_success, "oneDNN failed with status ", static_cast<int>(status));
}

int64_t OneDnnTile::scratchpad_bytes() const {
  return static_cast<int64_t>(primitive_->descriptions[3].get_size());
}

const char* OneDnnTile::kernel() const { return primitive_->kernel; }

const char* OneDnnTile::kernel_name(const std::string& name) {
  auto& names = library().kernel_names;
  const std::lock_guard lock(cache_mutex());
  return names.insert(name).first->c_str();
}

}  // namespace ep
