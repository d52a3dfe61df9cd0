#include "kernels/image/window_rows.h"

#include <cstring>

namespace ep {
namespace {

constexpr int64_t kShortRow = 32;  // bytes
// The pieces of an image with few are listed, since finding them takes long on short lines.
// A batch repays a longer list, which then takes no more room than the images.
int64_t most_listed(const Tensor& image) {
  constexpr int64_t kShortList = 4096, kLongList = 32768, kManyImages = 16;
  if (image.shape[0] < kManyImages) return kShortList;
  return std::clamp<int64_t>(image.bytes() / sizeof(int64_t), kShortList, kLongList);
}
constexpr int64_t kOutside = INT64_MIN;

// Calls visit(copy), where copy(to, from) takes 1 to kShortRow bytes as two moves that overlap. A
// run may have only a pixel or two, so a call into simd/ for each would take half as long again.
template <int64_t size = kShortRow / 2, class Visitor>
void with_short_copier(int64_t bytes, Visitor visit) {
  if constexpr (size > 1) {
    if (bytes < size) return with_short_copier<size / 2>(bytes, visit);
  }
  visit([last = bytes - size](std::byte* to, const std::byte* from) {
    std::memcpy(to, from, size);
    std::memcpy(to + last, from + last, size);
  });
}

void copy_rows(std::byte* to, int64_t to_pitch, const std::byte* from, int64_t from_pitch,
               int64_t rows, int64_t bytes) {
  if (bytes < 1 || bytes > kShortRow)
    return simd::copy_block({to, to_pitch, 1}, {from, from_pitch, 1}, rows, bytes, 1);
  with_short_copier(bytes, [=](auto copy) {
    for (int64_t row = 0; row < rows; ++row) copy(to + row * to_pitch, from + row * from_pitch);
  });
}

// A window is pieces that lie together in the image: whole lines of it if the pixels follow one
// another with no gap, and else single taps.
class WindowPieces {
 public:
  WindowPieces(Planner& planner, Step& step, const Window& window, const Tensor& image,
               int64_t groups, Ref padding)
      : window_(window),
        image_(planner.read(step, image)),
        padding_(padding),
        tap_bytes_(image.shape[1] / groups * size_of(image.type)) {
    const int64_t size = size_of(image.type);
    batch_pitch_ = image.strides[0] * size;
    for (int64_t i = 0; i < window.rank; ++i)
      pitches_.end()[i - window.rank] = image.strides[2 + i] * size;
    piece_taps_ = width().dilation * pitches_[2] == tap_bytes_ ? width().kernel : 1;
    const bool is_small =
        window.pixels() <= most_listed(image) / window.taps() && image.count() > 0;
    const bool mostly_hangs_over = 2 * (inside(0).end - inside(0).first) <= width().output;
    if (is_small && mostly_hangs_over) piece_taps_ = 1;
    if (is_small && windows_over_sides() == 0) list_ = planner.read(step, list_pieces(planner));
  }

  int64_t count() const { return window_.taps() / piece_taps_; }
  int64_t bytes() const { return piece_taps_ * tap_bytes_; }

  // A piece of padding, and a copy of each that hangs over the image's side.
  int64_t spare_bytes(int64_t pixels) const {
    const int64_t per_line = windows_over_sides();
    return checked_multiply(
        1 + count() * std::min(pixels, per_line * (pixels / width().output + 2)), bytes());
  }

  void point(const Task& task, int64_t group, int64_t first, int64_t pixels,
             const std::byte** table, int64_t pitch, std::byte* spare) const {
    const std::byte* const outside = spare;
    std::memset(spare, padding(task), bytes());
    spare += bytes();
    if (list_) {
      return for_listed(task, group, first, pixels, outside,
                        [&](int64_t pixel, int64_t piece, const std::byte* source) {
                          table[piece * pitch + pixel] = source;
                        });
    }
    const std::byte* const image = start(task, group);
    for_runs(first, pixels, [&](const Run& run) {
      const std::byte** entries = table + run.piece * pitch + run.pixel;
      if (run.taps == piece_taps_) {
        for (int64_t i = 0; i < run.pixels; ++i) entries[i] = image + run.offset + i * step();
      } else if (run.taps == 0) {
        std::fill_n(entries, run.pixels, outside);
      } else {
        copy_partly(task, image, run, spare);
        *entries = std::exchange(spare, spare + bytes());
      }
    });
  }

  // `pitch` counts bytes.
  void gather(const Task& task, int64_t group, int64_t first, int64_t pixels, std::byte* out,
              int64_t pitch) const {
    std::byte outside[kShortRow];
    std::memset(outside, padding(task), sizeof outside);
    if (list_ && bytes() <= kShortRow) {
      return with_short_copier(bytes(), [&](auto copy) {
        for_listed(task, group, first, pixels, outside,
                   [=, size = bytes()](int64_t pixel, int64_t piece, const std::byte* source) {
                     copy(out + pixel * pitch + piece * size, source);
                   });
      });
    }
    const std::byte* const image = start(task, group);
    for_runs(first, pixels, [&](const Run& run) {
      std::byte* to = out + run.pixel * pitch + run.piece * bytes();
      if (run.taps == piece_taps_)
        return copy_rows(to, pitch, image + run.offset, step(), run.pixels, bytes());
      if (run.taps == 0 && bytes() <= kShortRow)
        return copy_rows(to, pitch, outside, 0, run.pixels, bytes());
      for (int64_t i = 0; i < run.pixels; ++i) copy_partly(task, image, run, to + i * pitch);
    });
  }

 private:
  // One piece of some pixels of a line, counted from the first that was asked for. `taps` of it,
  // after the first `skipped`, are in the image, from `offset` bytes on.
  struct Run {
    int64_t piece, pixel, pixels;
    int64_t taps = 0, skipped = 0, offset = 0;
  };

  const WindowAxis& width() const { return window_.axes[2]; }
  int64_t step() const { return width().stride * pitches_[2]; }
  int padding(const Task& task) const { return padding_ ? *task.data<uint8_t>(padding_) : 0; }

  const std::byte* start(const Task& task, int64_t group) const {
    return task.data(image_) + group * tap_bytes_;
  }

  // In a line: those that have a piece which is partly in the image.
  int64_t windows_over_sides() const {
    return piece_taps_ == 1 ? 0 : width().output - inside(0).end + inside(0).first;
  }

  // [pixels of one image, pieces]: where each starts.
  Tensor list_pieces(Planner& planner) const {
    Dims offsets(window_.pixels() * count());
    for_runs(0, window_.pixels(), [&](const Run& run) {
      for (int64_t i = 0; i < run.pixels; ++i)
        offsets[(run.pixel + i) * count() + run.piece] =
            run.taps ? run.offset + i * step() : kOutside;
    });
    return planner.known(DType::I64, {std::ssize(offsets)}, offsets.data());
  }

  // Calls body(pixel, piece, source) for each piece.
  template <class Body>
  void for_listed(const Task& task, int64_t group, int64_t first, int64_t pixels,
                  const std::byte* outside, Body body) const {
    const int64_t pieces = count(), plane = window_.pixels(), batch_pitch = batch_pitch_;
    const int64_t *const list = task.data<int64_t>(list_), *entry = list + first % plane * pieces;
    const std::byte* image = start(task, group) + first / plane * batch_pitch;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      if (entry == list + plane * pieces) entry = list, image += batch_pitch;
      for (int64_t piece = 0; piece < pieces; ++piece, ++entry)
        body(pixel, piece, *entry == kOutside ? outside : image + *entry);
    }
  }

  // The positions along the width at which the piece that starts at `tap` is wholly in the image.
  Pixels inside(int64_t tap) const {
    const WindowAxis& axis = width();
    const int64_t lead = axis.pad_begin - tap * axis.dilation,
                  room = axis.input + lead - (piece_taps_ - 1) * axis.dilation;
    const auto position = [&](int64_t x) {
      return std::clamp<int64_t>(axis.stride == 1 ? x : ceil_div(x, axis.stride), 0, axis.output);
    };
    return {position(lead), std::max(position(lead), position(room))};
  }

  void copy_partly(const Task& task, const std::byte* image, const Run& run, std::byte* to) const {
    std::memset(to, padding(task), bytes());
    if (run.taps > 0)
      std::memcpy(to + run.skipped * tap_bytes_, image + run.offset, run.taps * tap_bytes_);
  }

  // The pieces from `piece` on, of the positions `xs`, which read the image's line at `line`.
  template <class Body>
  void for_runs_in_line(std::optional<int64_t> line, Pixels xs, int64_t piece, int64_t pixel,
                        Body body) const {
    const WindowAxis& axis = width();
    for (int64_t tap = 0; tap < axis.kernel; tap += piece_taps_, ++piece) {
      const Pixels whole = line ? inside(tap) : Pixels{};
      for (int64_t x = xs.first; x < xs.end;) {
        Run run{piece, pixel + x - xs.first, 1};
        if (!line) {
          run.pixels = xs.end - x;
        } else if (whole.first <= x && x < whole.end) {
          run.pixels = std::min(whole.end, xs.end) - x, run.taps = piece_taps_;
        } else if (piece_taps_ > 1) {
          const auto [low, high] = axis.taps(x);
          run.skipped = low, run.taps = high - low;
        } else {
          run.pixels = (x < whole.first ? std::min(whole.first, xs.end) : xs.end) - x;
        }
        if (run.taps > 0)
          run.offset = *line + (axis.start(x) + (tap + run.skipped) * axis.dilation) * pitches_[2];
        body(run);
        x += run.pixels;
      }
    }
  }

  template <class Body>
  void for_runs(int64_t first, int64_t pixels, Body body) const {
    const auto& [depth, height, across] = window_.axes;
    const int64_t per_line = across.kernel / piece_taps_, line = first / across.output,
                  plane = line / height.output;
    int64_t x = first % across.output, y = line % height.output, z = plane % depth.output,
            batch = plane / depth.output;
    for (int64_t pixel = 0; pixel < pixels; x = 0) {
      const Pixels xs{x, std::min(across.output, x + pixels - pixel)};
      for (int64_t k = 0, piece = 0; k < depth.kernel; ++k) {
        for (int64_t j = 0; j < height.kernel; ++j, piece += per_line) {
          const int64_t at_z = depth.start(z) + k * depth.dilation,
                        at_y = height.start(y) + j * height.dilation;
          const bool exists = 0 <= at_z && at_z < depth.input && 0 <= at_y && at_y < height.input;
          const int64_t offset = batch * batch_pitch_ + at_z * pitches_[0] + at_y * pitches_[1];
          for_runs_in_line(exists ? std::optional(offset) : std::nullopt, xs, piece, pixel, body);
        }
      }
      pixel += xs.end - xs.first;
      if (++y == height.output) y = 0, ++z;
      if (z == depth.output) z = 0, ++batch;
    }
  }

  Window window_;
  Ref image_, padding_, list_;
  int64_t tap_bytes_, batch_pitch_, piece_taps_;
  std::array<int64_t, 3> pitches_{};
};

}  // namespace

RowSource windows_as_rows(Planner& planner, Step& step, const Window& window, const Tensor& image,
                          int64_t groups, Ref padding) {
  const auto pieces =
      std::make_shared<const WindowPieces>(planner, step, window, image, groups, padding);
  RowSource rows{image.type};
  rows.gather = [pieces, size = size_of(image.type)](const Task& task, int64_t group, int64_t first,
                                                     int64_t count, std::byte* out, int64_t pitch) {
    pieces->gather(task, group, first, count, out, pitch * size);
  };
  // A shorter piece takes longer to point to than to copy.
  if (pieces->bytes() < 2 * int64_t{sizeof(void*)}) return rows;
  rows.pieces = {pieces->count(), std::bind_front(&WindowPieces::spare_bytes, pieces),
                 std::bind_front(&WindowPieces::point, pieces)};
  return rows;
}

}  // namespace ep
