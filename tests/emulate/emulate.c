// An LD_PRELOAD library that makes a test process on an AVX-512 host see a newer processor.
// Build and use it through as-processor, whose compiler flags this file depends on.
//
// CPUID is made to fault, and is answered in a SIGSEGV handler. An instruction that the host lacks
// raises SIGILL once: the handler replaces it, in this process's memory, by a jump to a stub that
// spills its operands and calls execute(). Results are modelled, and speed is not. XGETBV cannot be
// trapped, so a library that looks for tile state in XCR0 sees no AMX. oneDNN does not look.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <dlfcn.h>
#include <errno.h>
#include <immintrin.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define INLINE static inline __attribute__((always_inline))

enum { AVX512 = 1, VNNI = 2, BF16 = 4, AVX_VNNI = 8, AMX = 16 };

static const struct Profile {
  const char* name;
  unsigned features, signature, l1_kb, l2_kb;
} kProfiles[] =
    {
        {"cascadelake", AVX512 | VNNI, 0x50657, 32, 1024},
        {"cooperlake", AVX512 | VNNI | BF16, 0x5065b, 32, 1024},
        {"alderlake", AVX_VNNI, 0x90672, 48, 1280},
        {"sapphirerapids", AVX512 | VNNI | BF16 | AVX_VNNI | AMX, 0x806f8, 48, 2048},
    },
  *profile;

static _Noreturn void die(const char* why) {
  fprintf(stderr, "as-processor: %s\n", why);
  abort();
}

static long raw_syscall(long number, const long a[6]) {
  register long r10 asm("r10") = a[3], r8 asm("r8") = a[4], r9 asm("r9") = a[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a[0]), "S"(a[1]), "d"(a[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

// ---- CPUID ----

static long allow_cpuid(long on) {
  return raw_syscall(SYS_arch_prctl, (long[6]){ARCH_SET_CPUID, on});
}

static void answer_cpuid(greg_t* regs) {
  const unsigned leaf = regs[REG_RAX], sub = regs[REG_RCX], has = profile->features;
  unsigned a, b, c, d;
  allow_cpuid(1);
  const unsigned last_leaf = __get_cpuid_max(0, NULL);
  __cpuid_count(leaf, sub, a, b, c, d);
  allow_cpuid(0);
  if (leaf > last_leaf && leaf <= 0x1e) a = b = c = d = 0;
  if (leaf == 0 && has & AMX && a < 0x1e) a = 0x1e;
  if (leaf == 1) a = profile->signature;
  if (leaf == 4 && (a & 31) && (a & 31) != 2 && (a >> 5 & 7) <= 2) {  // oneDNN blocks by these
    const unsigned sets = (a >> 5 & 7) == 1 ? 64 : 2048;
    b = ((sets == 64 ? profile->l1_kb : profile->l2_kb) * 16 / sets - 1) << 22 | 63, c = sets - 1;
  }
  if (leaf == 7 && sub == 0) {
    a = 1;
    if (!(has & AVX512)) b &= ~0xdc230000u;
    c = (c & 0x18) | (has & VNNI ? bit_AVX512VNNI : 0);
    // oneDNN takes AMX only with AVX512-FP16, whose instructions are not emulated.
    d = has & AMX ? bit_AMX_TILE | bit_AMX_INT8 | bit_AMX_BF16 | bit_AVX512FP16 : 0;
    if (has & AMX) c |= bit_AVX512VBMI;
  }
  if (leaf == 7 && sub == 1) {
    a = (has & AVX_VNNI ? bit_AVXVNNI : 0) | (has & BF16 ? bit_AVX512BF16 : 0), b = c = d = 0;
  }
  if (has & AMX && leaf == 0x1d && sub == 0) a = 1;  // one palette: 8 tiles of 16 rows of 64 bytes
  if (has & AMX && leaf == 0x1d && sub == 1) a = 1024 << 16 | 8192, b = 8 << 16 | 64, c = 16;
  if (has & AMX && leaf == 0x1e && sub == 0) b = 64 << 8 | 16;
  regs[REG_RAX] = a, regs[REG_RBX] = b, regs[REG_RCX] = c, regs[REG_RDX] = d, regs[REG_RIP] += 2;
}

// ---- The instructions ----

enum {
  DPBUSD,
  DPBUSDS,
  DPWSSD,
  DPWSSDS,
  DPBF16PS,
  CVTNE2,
  CVTNE,
  PERMB,
  PERMI2B,
  PERMT2B,
  LDTILECFG,
  STTILECFG,
  TILERELEASE,
  TILEZERO,
  TILELOAD,
  TILESTORE,
  TDPBUUD,
  TDPBUSD,
  TDPBSUD,
  TDPBSSD,
  TDPBF16PS,
  OPS
};

// All are in opcode map 0F38, with W = 0. A prefix is 0 (none), 1 (66), 2 (F3) or 3 (F2).
static const struct {
  const char* name;
  uint8_t opcode, prefix, evex_needs, vex_needs;
} kOps[OPS] = {
    {"vpdpbusd", 0x50, 1, VNNI, AVX_VNNI}, {"vpdpbusds", 0x51, 1, VNNI, AVX_VNNI},
    {"vpdpwssd", 0x52, 1, VNNI, AVX_VNNI}, {"vpdpwssds", 0x53, 1, VNNI, AVX_VNNI},
    {"vdpbf16ps", 0x52, 2, BF16, 0},       {"vcvtne2ps2bf16", 0x72, 3, BF16, 0},
    {"vcvtneps2bf16", 0x72, 2, BF16, 0},   {"vpermb", 0x8d, 1, AMX, 0},
    {"vpermi2b", 0x75, 1, AMX, 0},         {"vpermt2b", 0x7d, 1, AMX, 0},
    {"ldtilecfg", 0x49, 0, 0, AMX},        {"sttilecfg", 0x49, 1, 0, AMX},
    {"tilerelease", 0x49, 0, 0, 0},        {"tilezero", 0x49, 3, 0, AMX},
    {"tileloadd", 0x4b, 3, 0, AMX},        {"tilestored", 0x4b, 2, 0, AMX},
    {"tdpbuud", 0x5e, 0, 0, AMX},          {"tdpbusd", 0x5e, 1, 0, AMX},
    {"tdpbsud", 0x5e, 2, 0, AMX},          {"tdpbssd", 0x5e, 3, 0, AMX},
    {"tdpbf16ps", 0x5c, 2, 0, AMX},
};

typedef struct {
  uint8_t op, bytes, masked, zeroing, in_memory, broadcast, d, ab;
} Operation;

// What a stub spills below the red zone.
typedef struct {
  uint64_t rax, mask;
  char* address;
  int64_t stride;
  char unused[32];
  __m512i_u d, a, b;
} Frame;

static __thread __attribute__((tls_model("initial-exec"))) struct {
  union {
    __m512i all;
    struct {
      uint8_t palette, start_row, reserved[14];
      uint16_t bytes[16];
      uint8_t rows[16];
    };
  } config;
  union {
    __m512i row[16];
    int32_t word[16][16];
  } tile[8];
} amx;
static bool tiles_permitted;
static uint64_t executed[OPS];  // not exact with several threads

INLINE uint64_t low_bits(int count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
INLINE __m512i all(int value) { return _mm512_set1_epi32(value); }

INLINE __m512i dot_bytes(__m512i a, bool a_signed, __m512i b, bool b_signed) {
#define HIGH(x, is_signed) (is_signed ? _mm512_srai_epi16(x, 8) : _mm512_srli_epi16(x, 8))
  const __m512i odd = _mm512_madd_epi16(HIGH(a, a_signed), HIGH(b, b_signed));
  a = _mm512_slli_epi16(a, 8), b = _mm512_slli_epi16(b, 8);
  return _mm512_add_epi32(odd, _mm512_madd_epi16(HIGH(a, a_signed), HIGH(b, b_signed)));
}

// `wrapped` lanes of y hold 2^31, the one sum of two products that does not fit.
INLINE __m512i add_saturated(__m512i x, __m512i y, __mmask16 wrapped) {
  const __m512i sum = _mm512_add_epi32(x, y), limit = _mm512_srai_epi32(x, 31) ^ all(INT32_MAX);
  return _mm512_mask_mov_epi32(sum, _mm512_movepi32_mask((x ^ sum) & (y ^ sum)) ^ wrapped, limit);
}

INLINE __m512i flushed(__m512i x) {
  return _mm512_mask_and_epi32(x, _mm512_testn_epi32_mask(x, all(0x7f800000)), x, all(INT32_MIN));
}

// bf16 instructions round to nearest and flush denormals, whatever MXCSR says.
INLINE __m512i multiply_add(__m512i a, __m512i b, __m512i c) {
  return flushed((__m512i)_mm512_fmadd_round_ps((__m512)flushed(a), (__m512)flushed(b),
                                                (__m512)flushed(c), _MM_FROUND_NO_EXC));
}
INLINE __m512i add(__m512i a, __m512i b) { return multiply_add(a, all(0x3f800000), b); }
INLINE __m512i even(__m512i pairs) { return _mm512_slli_epi32(pairs, 16); }
INLINE __m512i odd(__m512i pairs) { return pairs & all(0xffff0000); }

INLINE __m256i to_bf16(__m512i x) {
  x = flushed(x);
  __m512i y = _mm512_add_epi32(x, _mm512_add_epi32(all(0x7fff), _mm512_srli_epi32(x, 16) & all(1)));
  y = _mm512_mask_or_epi32(y, _mm512_cmpgt_epi32_mask(x & all(INT32_MAX), all(0x7f800000)), x,
                           all(0x400000));
  return _mm512_cvtepi32_epi16(_mm512_srli_epi32(y, 16));
}

INLINE void execute_vector(Frame* f, Operation o) {
  const int lanes = o.bytes / 4;
  const uint64_t mask = o.masked ? f->mask : ~0ull;
  const __m512i d = f->d, a = f->a, kept = o.zeroing ? all(0) : d;
  const uint64_t read = low_bits(lanes) & (o.op <= DPBF16PS || o.op == CVTNE ? mask : ~0ull);
  const __m512i b = !o.in_memory          ? f->b
                    : o.broadcast && read ? all(*(int32_t*)f->address)
                                          : _mm512_maskz_loadu_epi32(read, f->address);
  union {
    __m512i all;
    uint8_t byte[64];
  } r;
  if (o.op <= DPWSSDS) {
    const __m512i y = o.op <= DPBUSDS ? dot_bytes(a, false, b, true) : _mm512_madd_epi16(a, b);
    r.all = o.op == DPBUSD || o.op == DPWSSD
                ? _mm512_add_epi32(d, y)
                : add_saturated(d, y, _mm512_cmpeq_epi32_mask(y, all(INT32_MIN)));
  } else if (o.op == DPBF16PS) {
    r.all = multiply_add(even(a), even(b), multiply_add(odd(a), odd(b), d));
  } else if (o.op <= CVTNE) {
    _mm256_storeu_si256((void*)r.byte, to_bf16(b));
    _mm256_storeu_si256((void*)(r.byte + 2 * lanes), to_bf16(a));
  } else {
    f->b = b;
    const uint8_t* index = (uint8_t*)(o.op == PERMI2B ? &f->d : &f->a);
    const uint8_t* first = (uint8_t*)(o.op == PERMB ? &f->b : o.op == PERMI2B ? &f->a : &f->d);
    for (int i = 0; i < o.bytes; ++i) {
      r.byte[i] = (index[i] & o.bytes ? (uint8_t*)&f->b : first)[index[i] & (o.bytes - 1)];
    }
  }
  r.all = o.op <= DPBF16PS ? _mm512_mask_mov_epi32(kept, mask, r.all)
          : o.op <= CVTNE  ? _mm512_mask_mov_epi16(kept, mask, r.all)
                           : _mm512_mask_mov_epi8(kept, mask, r.all);
  f->d = _mm512_maskz_mov_epi32(low_bits(o.op == CVTNE ? lanes / 2 : lanes), r.all);
}

// Ends the process wherever the processor would fault.
INLINE void execute_tile(Frame* f, Operation o) {
  const uint8_t* rows = amx.config.rows;
  const uint16_t* bytes = amx.config.bytes;
  const int d = o.d, a = o.ab >> 4, b = o.ab & 15;
  if (o.op == STTILECFG) return _mm512_storeu_si512(f->address, amx.config.all);
  if (o.op <= TILERELEASE) {
    amx.config.all = o.op == LDTILECFG && *f->address ? _mm512_loadu_si512(f->address) : all(0);
    bool bad = amx.config.palette > 1 || amx.config.start_row;
    for (int i = 0; i < 14; ++i) bad |= amx.config.reserved[i];
    for (int i = 0; i < 16; ++i) {
      bad |= rows[i] > (i < 8 ? 16 : 0) || bytes[i] > 64 || !rows[i] != !bytes[i];
    }
    if (bad) die("#GP: a bad tile configuration");
    for (int i = 0; i < 8 * 16; ++i) amx.tile[i / 16].row[i % 16] = all(0);
    return;
  }
  if (!tiles_permitted) die("#NM: a tile was used without permission");
  if (d > 7 || !rows[d] || (o.op != TILEZERO && bytes[d] % 4)) die("#UD: an unconfigured tile");
  if (o.op >= TDPBUUD && (a > 7 || b > 7 || a == b || a == d || b == d || rows[a] != rows[d] ||
                          bytes[b] != bytes[d] || bytes[a] != 4 * rows[b])) {
    die("#UD: tiles that do not fit together");
  }
  const __mmask16 columns = low_bits(bytes[d] / 4);
  for (int m = 0; m < rows[d]; ++m) {
    __m512i *row = &amx.tile[d].row[m], x = all(0), y = all(0);
    if (o.op == TILEZERO) {
      *row = x;
    } else if (o.op == TILELOAD) {
      *row = _mm512_maskz_loadu_epi32(columns, f->address + m * f->stride);
    } else if (o.op == TILESTORE) {
      _mm512_mask_storeu_epi32(f->address + m * f->stride, columns, *row);
    } else if (o.op == TDPBF16PS) {
      for (int k = 0; k < rows[b]; ++k) {
        const __m512i left = all(amx.tile[a].word[m][k]), right = amx.tile[b].row[k];
        x = multiply_add(even(left), even(right), x), y = multiply_add(odd(left), odd(right), y);
      }
      *row = _mm512_maskz_mov_epi32(columns, add(*row, add(x, y)));
    } else {
      for (int k = 0; k < rows[b]; ++k) {
        x = _mm512_add_epi32(x, dot_bytes(all(amx.tile[a].word[m][k]), (o.op - TDPBUUD) & 2,
                                          amx.tile[b].row[k], (o.op - TDPBUUD) & 1));
      }
      *row = _mm512_maskz_add_epi32(columns, *row, x);
    }
  }
}

// May use only the registers that `enter` saves, and so may call no library function that returns.
static __attribute__((used)) void execute(Frame* frame, Operation operation) {
  ++executed[operation.op];
  operation.op < LDTILECFG ? execute_vector(frame, operation) : execute_tile(frame, operation);
}

// Called by a stub, with the Frame on the stack and the Operation in rax.
__attribute__((visibility("hidden"))) void enter(void);
asm(".pushsection .text\n enter: push %rbp; mov %rsp, %rbp; pushfq\n"
    ".irp r, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n push %\\r\n .endr\n"
    "and $-64, %rsp; sub $576, %rsp\n"
    ".irp i, 0, 1, 2, 3, 4, 5, 6, 7\n vmovaps %zmm\\i, 64 * \\i(%rsp)\n .endr\n"
    ".irp i, 0, 1, 2\n kmovq %k\\i, 512 + 8 * \\i(%rsp)\n .endr\n"
    "lea 16(%rbp), %rdi; mov %rax, %rsi; call execute\n"
    ".irp i, 0, 1, 2\n kmovq 512 + 8 * \\i(%rsp), %k\\i\n .endr\n"
    ".irp i, 0, 1, 2, 3, 4, 5, 6, 7\n vmovaps 64 * \\i(%rsp), %zmm\\i\n .endr\n"
    "lea -72(%rbp), %rsp\n"
    ".irp r, r11, r10, r9, r8, rdi, rsi, rdx, rcx\n pop %\\r\n .endr\n"
    "popfq; pop %rbp; ret\n .popsection");

// ---- Decoding, and stubs ----

enum { RSP = 4, NONE = -1, RIP = -2, STACK = sizeof(Frame) + 128, LONGEST_STUB = 160 };

typedef struct {
  Operation o;
  int length, d, a, b, mask, base, index, scale;
  int32_t displacement;
} Instruction;

static bool decode(const uint8_t* code, Instruction* i) {
  const bool evex = code[0] == 0x62;
  if (!evex && code[0] != 0xc4) return false;
  if ((code[1] & (evex ? 15 : 31)) != 2 || code[2] & 0x80) return false;
  const uint8_t inverted = ~code[1], extra = evex ? code[3] : 8, *p = code + 3 + evex;
  const int opcode = *p++, modrm = *p++, mod = modrm >> 6;
  const int prefix = opcode == 0x4b && (code[2] & 3) == 1 ? 3 : code[2] & 3;  // tileloaddt1
  int op = 0;
  while (op < OPS && (kOps[op].opcode != opcode || kOps[op].prefix != prefix)) ++op;
  if (op == OPS) return false;
  if (!(profile->features & (evex ? kOps[op].evex_needs : kOps[op].vex_needs))) return false;
  if (op == LDTILECFG && mod == 3) op = TILERELEASE;
  *i = (Instruction){.d = (modrm >> 3 & 7) | (inverted >> 4 & 8) | (evex ? inverted & 16 : 0),
                     .a = (~code[2] >> 3 & 15) | (extra & 8 ? 0 : 16),
                     .b = (modrm & 7) | (inverted >> 2 & (evex ? 24 : 8)),
                     .mask = extra & 7,
                     .index = NONE};
  i->o = (Operation){op,           16 << (evex ? extra >> 5 & 3 : code[2] >> 2 & 1),
                     i->mask != 0, extra >> 7,
                     mod != 3,     extra >> 4 & 1,
                     i->d,         (i->b & 15) << 4 | (i->a & 15)};
  if (mod != 3) {
    const bool has_sib = (modrm & 7) == 4;
    i->base = i->b & 15;
    if (has_sib) {
      const int sib = *p++, index = (sib >> 3 & 7) | (inverted >> 3 & 8);
      i->base = (sib & 7) | (i->b & 8), i->index = index == RSP ? NONE : index, i->scale = sib >> 6;
    }
    if (mod == 0 && (i->base & 7) == 5) i->base = has_sib ? NONE : RIP;
    if (mod == 1) i->displacement = (int8_t)*p++ * (!evex ? 1 : i->o.broadcast ? 4 : i->o.bytes);
    if (mod == 2 || i->base < 0) memcpy(&i->displacement, p, 4), p += 4;
  }
  i->length = p - code;
  return true;
}

static uint8_t* out;  // where the next byte of a stub goes
static void emit(const void* bytes, size_t count) { out = mempcpy(out, bytes, count); }
#define EMIT(...) emit((uint8_t[]){__VA_ARGS__}, sizeof((uint8_t[]){__VA_ARGS__}))
static void emit32(int32_t value) { emit(&value, 4); }

static void emit_lea_rax(int base, int index, int scale, int32_t displacement) {
  EMIT(0x48 | (index >= 8) << 1 | (base >= 8), 0x8d, base == NONE ? 0x04 : 0x84,
       scale << 6 | (index == NONE ? RSP : index & 7) << 3 | (base == NONE ? 5 : base & 7));
  emit32(displacement + (base == RSP ? STACK : 0));
}

static void emit_move_zmm(bool store, int zmm, size_t offset) {
  EMIT(0x62, (zmm & 8 ? 0 : 0x80) | (zmm & 16 ? 0 : 0x10) | 0x61, 0x7c, 0x48, 0x10 + store,
       0x44 | (zmm & 7) << 3, 0x24, offset / 64);
}

static void emit_stub(const uint8_t* next, const Instruction* i, const uint8_t* slot_of_enter) {
  const bool is_vector = i->o.op < LDTILECFG, strided = i->o.op == TILELOAD || i->o.op == TILESTORE;
  EMIT(0x48, 0x8d, 0xa4, 0x24), emit32(-STACK);  // lea rsp, [rsp - STACK]
  EMIT(0x48, 0x89, 0x04, 0x24);                  // mov [rsp], rax
  if (strided) {
    emit_lea_rax(NONE, i->index, i->scale, 0);
    EMIT(0x48, 0x89, 0x44, 0x24, offsetof(Frame, stride), 0x48, 0x8b, 0x04, 0x24);
  }
  if (i->o.in_memory) {
    const uint8_t* address = next + i->displacement;
    if (i->base == RIP)
      EMIT(0x48, 0xb8), emit(&address, 8);
    else
      emit_lea_rax(i->base, strided ? NONE : i->index, i->scale, i->displacement);
    EMIT(0x48, 0x89, 0x44, 0x24, offsetof(Frame, address));
  }
  if (is_vector) {
    emit_move_zmm(true, i->d, offsetof(Frame, d));
    emit_move_zmm(true, i->a, offsetof(Frame, a));
    if (!i->o.in_memory) emit_move_zmm(true, i->b, offsetof(Frame, b));
    if (i->mask) EMIT(0xc4, 0xe1, 0xf8, 0x91, 0x44 | i->mask << 3, 0x24, offsetof(Frame, mask));
  }
  EMIT(0x48, 0xb8), emit(&i->o, 8);                     // mov rax, operation
  EMIT(0xff, 0x15), emit32(slot_of_enter - (out + 4));  // call enter
  if (is_vector) emit_move_zmm(false, i->d, offsetof(Frame, d));
  EMIT(0x48, 0x8b, 0x04, 0x24, 0x48, 0x8d, 0xa4, 0x24), emit32(STACK);
  EMIT(0xe9), emit32(next - (out + 4));
}

// Stubs are never freed. Each arena starts with enter's address, and is within a jump of its users.
static struct Arena {
  uint8_t *start, *free;
}* arena_near(const uint8_t* code) {
  enum { SIZE = 64 << 20, REACH = INT32_MAX - 2 * SIZE };
  static struct Arena arenas[256];
  for (struct Arena* a = arenas; a < arenas + COUNT(arenas); ++a) {
    for (long offset = -REACH / 2; !a->start && offset < REACH - SIZE; offset += SIZE) {
      void* wanted = (void*)(((long)code + offset) & -4096l);
      void* got = mmap(wanted, SIZE, PROT_READ | PROT_WRITE | PROT_EXEC,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
      if (got != MAP_FAILED) *(void**)got = enter, *a = (struct Arena){got, (uint8_t*)got + 8};
    }
    if (labs(a->start - code) < REACH && a->free + LONGEST_STUB < a->start + SIZE) return a;
  }
  die("no room for a stub");
}

static bool patch(uint8_t* code) {
  Instruction instruction;
  if (*code == 0xe9) return true;  // another thread came first
  if (!decode(code, &instruction)) return false;
  struct Arena* arena = arena_near(code);
  const int32_t jump = (out = arena->free) - (code + 5);
  emit_stub(code + instruction.length, &instruction, arena->start);
  arena->free = out;
  uint8_t* page = (uint8_t*)((long)code & -4096l);
  if (mprotect(page, code + 5 - page, PROT_READ | PROT_WRITE | PROT_EXEC)) die("cannot patch code");
  __atomic_store_n(code, 0x06, __ATOMIC_SEQ_CST);  // invalid, so other threads trap meanwhile
  memcpy(code + 1, &jump, 4);
  __atomic_store_n(code, 0xe9, __ATOMIC_SEQ_CST);
  return true;
}

// ---- Signals, and the calls that we stand in for ----

static int (*real_sigaction)(int, const struct sigaction*, struct sigaction*);
static struct sigaction programs_own[NSIG];

static void on_signal(int number, siginfo_t* info, void* context) {
  static bool busy;
  greg_t* regs = ((ucontext_t*)context)->uc_mcontext.gregs;
  uint8_t* code = (uint8_t*)regs[REG_RIP];
  if (number == SIGSEGV && info->si_code == SI_KERNEL && code[0] == 0x0f && code[1] == 0xa2) {
    return answer_cpuid(regs);
  }
  if (number == SIGILL && info->si_code > 0) {
    while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE)) usleep(10);
    const bool patched = patch(code);
    __atomic_clear(&busy, __ATOMIC_RELEASE);
    if (patched) return;
    dprintf(2, "as-processor: not emulated for %s:", profile->name);
    for (int i = 0; i < 8; ++i) dprintf(2, " %02x%s", code[i], i == 7 ? "\n" : "");
  }
  real_sigaction(number, &programs_own[number], NULL);  // a real fault, which will now recur
  if (info->si_code <= 0) raise(number);
}

static __attribute__((constructor)) void start(void) {
  if (profile) return;
  const char* name = getenv("AS_PROCESSOR");
  for (size_t i = 0; name && i < COUNT(kProfiles); ++i) {
    if (!strcmp(name, kProfiles[i].name)) profile = &kProfiles[i];
  }
  if (!profile) die("AS_PROCESSOR names no profile");
  real_sigaction = dlsym(RTLD_NEXT, "sigaction");
  const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  real_sigaction(SIGSEGV, &action, &programs_own[SIGSEGV]);
  real_sigaction(SIGILL, &action, &programs_own[SIGILL]);
  if (allow_cpuid(0)) die("the kernel refuses CPUID faulting");
}

// Appends a line to the file AS_PROCESSOR_COUNTS, to show which instructions really ran.
static __attribute__((destructor)) void finish(void) {
  const char* path = getenv("AS_PROCESSOR_COUNTS");
  FILE* file = path ? fopen(path, "a") : NULL;
  if (!file) return;
  fputs(profile->name, file);
  for (int op = 0; op < OPS; ++op) {
    if (executed[op]) fprintf(file, " %s=%lu", kOps[op].name, executed[op]);
  }
  fputs("\n", file), fclose(file);
}

// A program's own handlers, such as Python's faulthandler, get only the faults that are real.
int sigaction(int number, const struct sigaction* action, struct sigaction* old) {
  start();
  if (number != SIGSEGV && number != SIGILL) return real_sigaction(number, action, old);
  const struct sigaction before = programs_own[number];
  if (action) programs_own[number] = *action;
  if (old) *old = before;
  return 0;
}

// Answers the request to use tiles, which here are only memory.
long syscall(long number, ...) {
  long a[6];
  va_list list;
  va_start(list, number);
  for (int i = 0; i < 6; ++i) a[i] = va_arg(list, long);
  va_end(list);
  if (number == SYS_arch_prctl && profile && profile->features & AMX) {
    if ((int)a[0] == ARCH_REQ_XCOMP_PERM && (int)a[1] == 18) return tiles_permitted = true, 0;
    if ((int)a[0] == ARCH_GET_XCOMP_PERM) return *(long*)a[1] = 0x202e7 | tiles_permitted << 18, 0;
  }
  const long result = raw_syscall(number, a);
  return result < 0 && result > -4096 ? (errno = -result, -1) : result;
}
