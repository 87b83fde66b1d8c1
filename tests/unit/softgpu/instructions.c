/* Single instructions at their edges, against values worked out from the PTX manual. */
#include <inttypes.h>

#include "tests/unit/softgpu/snippet.h"

#define ALL UINT64_MAX
#define TOP (UINT64_C(1) << 63)

TestSuite(instructions, .init = start_for_snippets, .timeout = 120);

struct row {
    const char *code;
    struct sample sample;
};

static const struct row INTEGERS[] = {
    {"add.u16 d16, a16, b16", {0xffff, 2, 0, 1}},
    {"add.sat.s32 d32, a32, b32", {0x7fffffff, 1, 0, 0x7fffffff}},
    {"sub.sat.s32 d32, a32, b32", {0x80000000, 1, 0, 0x80000000}},
    {"mul.hi.s32 d32, a32, b32", {0xffffffff, 2, 0, 0xffffffff}},
    {"mul.hi.u32 d32, a32, b32", {0xffffffff, 2, 0, 1}},
    {"mul.hi.u64 d64, a64, b64", {ALL, ALL, 0, ALL - 1}},
    {"mul.hi.s64 d64, a64, b64", {TOP, TOP, 0, TOP >> 1}},
    {"mul.wide.s16 d32, a16, b16", {0xffff, 3, 0, 0xfffffffd}},
    {"mad.wide.u32 d64, a32, b32, c64", {0xffffffff, 2, 2, 0x200000000}},
    {"mad.hi.sat.s32 d32, a32, b32, c32", {0x40000000, 8, 0x7fffffff, 0x7fffffff}},
    {"mul24.lo.s32 d32, a32, b32", {0x12ffffff, 5, 0, 0xfffffffb}},
    {"mad24.hi.u32 d32, a32, b32, c32", {0x800000, 0x100, 1, 0x8001}},
    {"sad.s32 d32, a32, b32, c32", {0xfffffffd, 4, 10, 17}},
    {"div.s32 d32, a32, b32", {0xfffffff9, 2, 0, 0xfffffffd}},
    {"rem.s32 d32, a32, b32", {0xfffffff9, 2, 0, 0xffffffff}},
    {"div.s64 d64, a64, b64", {TOP, ALL, 0, TOP}},
    {"rem.u64 d64, a64, b64", {ALL, 10, 0, 5}},
    {"div.u32 t32, a32, b32; rem.s64 t64, a64, b64; mov.u32 d32, 1", {5, 0, 0, 1}},
    {"abs.s16 d16, a16", {0xfffe, 0, 0, 2}},
    {"neg.s64 d64, a64", {1, 0, 0, ALL}},
    {"min.s32 d32, a32, b32", {0xffffffff, 1, 0, 0xffffffff}},
    {"min.u32 d32, a32, b32", {0xffffffff, 1, 0, 1}},
    {"max.relu.s32 d32, a32, b32", {0xffffffff, 0xfffffffe, 0, 0}},
    {"dp4a.s32.u32 d32, a32, b32, c32", {0xff020304, 0xff010101, 1000, 754}},
    {"dp2a.hi.u32.s32 d32, a32, b32, c32", {0x00020100, 0xff030000, 1, 767}},
    {"add.cc.u32 t32, a32, b32; addc.cc.u32 t32, a32, 0; addc.u32 d32, c32, 0",
     {0xffffffff, 1, 5, 6}},
    {"sub.cc.u64 t64, a64, b64; subc.u64 d64, c64, 1", {0, 1, 5, 3}},
    {"mad.lo.cc.u32 t32, a32, b32, c32; madc.hi.u32 d32, a32, b32, 0", {0xffffffff, 3, 3, 3}},
    {"add.u32 t32, a32, b32; setp.eq.u32 p, t32, 0", {0xffffffff, 1, 0, 1}},
    {"mov.u32 d32, (1 << 4) + 0b11 * 010 - -WARP_SZ", {0, 0, 0, 72}},

    {"lop3.b32 d32, a32, b32, c32, (0xf0 & 0xcc) ^ 0xaa", {0xff00, 0xf0f0, 0x3333, 0xc333}},
    {"cnot.b32 d32, a32", {0, 0, 0, 1}},
    {"shl.b32 d32, a32, b32", {1, 32, 0, 0}},
    {"shl.b64 d64, a64, b32", {1, 64, 0, 0}},
    {"shr.s32 d32, a32, b32", {0x80000000, 100, 0, 0xffffffff}},
    {"shr.u16 d16, a16, b32", {0x8000, 15, 0, 1}},
    {"shf.l.wrap.b32 d32, a32, b32, c32", {0xaabbccdd, 0x11223344, 40, 0x223344aa}},
    {"shf.r.clamp.b32 d32, a32, b32, c32", {0xaabbccdd, 0x11223344, 40, 0x11223344}},
    {"prmt.b32 d32, a32, b32, c32", {0x33221180, 0x77665544, 0x7481, 0x7744ff11}},
    {"prmt.b32.f4e d32, a32, b32, c32", {0x33221100, 0x77665544, 3, 0x66554433}},
    {"prmt.b32.b4e d32, a32, b32, c32", {0x33221100, 0x77665544, 1, 0x66770011}},
    {"popc.b64 d32, a64", {TOP | 7, 0, 0, 4}},
    {"clz.b32 d32, a32", {0, 0, 0, 32}},
    {"clz.b64 d32, a64", {0x100, 0, 0, 55}},
    {"bfind.s32 d32, a32", {0xffffff00, 0, 0, 7}},
    {"bfind.shiftamt.u32 d32, a32", {0x100, 0, 0, 23}},
    {"bfind.u64 d32, a64", {0, 0, 0, 0xffffffff}},
    {"fns.b32 d32, a32, b32, c32", {0xaaaaaaaa, 3, 2, 5}},
    {"fns.b32 d32, a32, b32, c32", {0xaaaaaaaa, 2, 0xffffffff, 1}},
    {"brev.b32 d32, a32", {0x00000103, 0, 0, 0xc0800000}},
    {"bfe.s32 d32, a32, b32, c32", {0x00000a00, 8, 4, 0xfffffffa}},
    {"bfe.s32 d32, a32, b32, c32", {0x80000000, 28, 8, 0xfffffff8}},
    {"bfe.s32 d32, a32, b32, c32", {0xffffffff, 4, 0, 0}},
    {"bfe.u64 d64, a64, b32, c32", {ALL, 60, 8, 15}},
    {"bfi.b32 d32, a32, b32, c32, 8", {0x1ab, 0xffffffff, 28, 0xbfffffff}},
    {"szext.wrap.s32 d32, a32, b32", {0x180, 8, 0, 0xffffff80}},
    {"szext.clamp.u32 d32, a32, b32", {0xdeadbeef, 40, 0, 0xdeadbeef}},
    {"bmsk.wrap.b32 d32, a32, b32", {33, 2, 0, 6}},
    {"mov.b64 d64, {a16, b16, c16, a16}", {1, 2, 3, 0x0001000300020001}},
    {"mov.b64 {_, d32}, a64", {0x1122334455667788, 0, 0, 0x11223344}},

    {"setp.lt.s16 p, a16, b16", {0x8000, 0, 0, 1}},
    {"setp.hi.u32 p, a32, b32", {0x80000000, 0, 0, 1}},
    {"setp.eq.b32 q, a32, 0; setp.gt.and.s32 q|p, a32, b32, !q", {1, 2, 0, 1}},
    {"set.ge.u32.s64 d32, a64, b64", {0, ALL, 0, 0xffffffff}},
    {"set.ne.f32.u32 d32, a32, b32", {0, 1, 0, 0x3f800000}},
    {"slct.b32.s32 d32, a32, b32, c32", {1, 2, 0xffffffff, 2}},
    {"cvt.s64.s8 d64, a32", {0x1280, 0, 0, ALL - 0x7f}},
    {"cvt.s8.s32 d32, a32", {0x1280, 0, 0, 0xffffff80}},
    {"cvt.sat.u8.s32 d32, a32", {0xffffffff, 0, 0, 0}},
    {"cvt.sat.s16.u64 d16, a64", {TOP, 0, 0, 0x7fff}},
    {"cvt.sat.s8.s32 d32, a32", {0xffffff00, 0, 0, 0xffffff80}},
};

static const struct row REALS[] = {
    {"add.f32 d32, a32, 0f3F800000", {0x40000000, 0, 0, 0x40400000}},
    {"mul.f32 d32, a32, -1.5e0", {0x40000000, 0, 0, 0xc0400000}},
    {"sub.f32 d32, a32, a32", {0x7f800000, 0, 0, 0x7fffffff}},
    {"sub.rm.f32 d32, a32, a32", {0x3f800000, 0, 0, 0x80000000}},
    {"add.rp.f64 d64, a64, b64", {0x3ff0000000000000, 1, 0, 0x3ff0000000000001}},
    {"add.f32 d32, a32, a32", {1, 0, 0, 2}},
    {"add.ftz.f32 d32, a32, a32", {0x80000001, 0, 0, 0x80000000}},
    {"mul.ftz.f32 d32, a32, 0.5", {0x00800000, 0, 0, 0}},
    {"add.sat.f32 d32, a32, a32", {0x3f400000, 0, 0, 0x3f800000}},
    {"add.sat.f32 d32, a32, a32", {0x7fc00000, 0, 0, 0}},
    /* Just short of a tie, which a double can't see. */
    {"fma.rn.ftz.f32 d32, a32, b32, c32", {0x3f800001, 0x3fc00000, 0x80800000, 0x3fc00001}},
    {"div.approx.f32 d32, a32, b32", {0x7f000000, 0x7f000000, 0, 0}},
    {"div.full.f32 d32, a32, b32", {0x7f000000, 0x7f000000, 0, 0x3f800000}},
    {"rcp.rn.f64 d64, a64", {TOP, 0, 0, 0xfff0000000000000}},
    {"rsqrt.approx.f32 d32, a32", {0x40800000, 0, 0, 0x3f000000}},
    {"ex2.approx.f32 d32, a32", {0x40400000, 0, 0, 0x41000000}},
    {"lg2.approx.f32 d32, a32", {0x41000000, 0, 0, 0x40400000}},
    {"sin.approx.f32 d32, a32", {0x3fc90fdb, 0, 0, 0x3f800000}},
    {"cos.approx.f32 d32, a32", {0x40490fdb, 0, 0, 0xbf800000}},
    {"tanh.approx.f32 d32, a32", {0xff800000, 0, 0, 0xbf800000}},
    {"min.f32 d32, a32, b32", {0, 0x80000000, 0, 0x80000000}},
    {"max.f32 d32, a32, b32", {0x7fc00000, 0xbf800000, 0, 0xbf800000}},
    {"max.NaN.f32 d32, a32, b32", {0x7fc00000, 0xbf800000, 0, 0x7fffffff}},
    {"max.xorsign.abs.f32 d32, a32, b32", {0x40000000, 0xbf800000, 0, 0xc0000000}},
    {"neg.f64 d64, a64", {0, 0, 0, TOP}},
    {"abs.f16x2 d32, a32", {0xbc00c000, 0, 0, 0x3c004000}},
    {"copysign.f32 d32, a32, b32", {0x80000000, 0x3f800000, 0, 0xbf800000}},
    {"add.f16x2 d32, a32, b32", {0x3c007bff, 0x3c007bff, 0, 0x40007c00}},
    {"fma.rn.relu.f16 d16, a16, b16, c16", {0xc000, 0x4000, 0x3c00, 0}},
    {"mul.bf16 d16, a16, b16", {0x4040, 0x4040, 0, 0x4110}},
    {"setp.ne.f32 p, a32, a32", {0x7fc00000, 0, 0, 0}},
    {"setp.neu.f32 p, a32, a32", {0x7fc00000, 0, 0, 1}},
    {"setp.eq.ftz.f32 p, a32, b32", {1, 0x80000000, 0, 1}},
    {"setp.lt.f16x2 q|p, a32, b32", {0x3c004000, 0x40003c00, 0, 1}},
    {"set.lt.f16x2.f16x2 d32, a32, b32", {0x3c004000, 0x40003c00, 0, 0x3c000000}},
    {"testp.subnormal.f64 p, a64", {1, 0, 0, 1}},
    {"testp.finite.f32 p, a32", {0xff800000, 0, 0, 0}},
    {"cvt.rni.s32.f32 d32, a32", {0x40200000, 0, 0, 2}},
    {"cvt.rmi.s32.f32 d32, a32", {0xbf000000, 0, 0, 0xffffffff}},
    {"cvt.rzi.s32.f32 d32, a32", {0x4f000000, 0, 0, 0x7fffffff}},
    {"cvt.rzi.u32.f32 d32, a32", {0xbf800000, 0, 0, 0}},
    {"cvt.rzi.s32.f32 d32, a32", {0x7fc00000, 0, 0, 0}},
    {"cvt.rzi.s64.f64 d64, a64", {0x7ff8000000000000, 0, 0, TOP}},
    {"cvt.rzi.u64.f64 d64, a64", {0x43f0000000000000, 0, 0, ALL}},
    {"cvt.rpi.f32.f32 d32, a32", {0xbf000000, 0, 0, 0x80000000}},
    {"cvt.rn.f32.u64 d32, a64", {ALL, 0, 0, 0x5f800000}},
    {"cvt.rz.f32.u64 d32, a64", {ALL, 0, 0, 0x5f7fffff}},
    {"cvt.rn.f16.f32 d16, a32", {0x477ff000, 0, 0, 0x7c00}},
    {"cvt.rz.f16.f32 d16, a32", {0x7f000000, 0, 0, 0x7bff}},
    {"cvt.rn.satfinite.f16.f32 d16, a32", {0xff800000, 0, 0, 0xfbff}},
    {"cvt.rn.bf16.f32 d16, a32", {0x3f818000, 0, 0, 0x3f82}},
    {"cvt.rn.f16x2.f32 d32, a32, b32", {0x3f800000, 0x40000000, 0, 0x3c004000}},
    {"cvt.ftz.f64.f32 d64, a32", {1, 0, 0, 0}},
};

#define THEN_LOAD "; ld.b64 d64, [self]"

static const struct row MEMORY[] = {
    {"ld.global.s8 d32, [self+1]", {0x8000, 0, 0, 0xffffff80}},
    {"ld.global.nc.v4.u8 {_, t16, d16, _}, [self]", {0x44332211, 0, 0, 0x33}},
    {"st.v2.b32 [self], {b32, 5}" THEN_LOAD, {0, 9, 0, 0x500000009}},
    {"st.shared.b32 [tile+8], a32; cvta.shared.u64 t64, tile; ld.b32 d32, [t64+8]", {7, 0, 0, 7}},
    {"mov.u32 t32, tile; sub.u32 t32, t32, 4; st.shared.u8 [t32+4], a32; ld.shared.u8 d32, [tile]",
     {0x1ff, 0, 0, 0xff}},
    {".local .b32 x[2]; st.local.b32 [x+4], a32; cvta.local.u64 t64, x; ld.b32 d32, [t64+4]",
     {7, 0, 0, 7}},
    {"cvta.shared.u64 t64, tile; isspacep.global p, t64", {0, 0, 0, 0}},
    {"isspacep.global p, self", {0, 0, 0, 1}},
    {"atom.add.u32 d32, [self], 1", {41, 0, 0, 41}},
    {"atom.inc.u32 _, [self], b32" THEN_LOAD, {5, 5, 0, 0}},
    {"red.dec.u32 [self], b32" THEN_LOAD, {0, 5, 0, 5}},
    {"red.min.s64 [self], b64" THEN_LOAD, {1, ALL, 0, ALL}},
    {"red.max.u32 [self], b32" THEN_LOAD, {1, 0xffffffff, 0, 0xffffffff}},
    {"red.xor.b64 [self], b64" THEN_LOAD, {6, 3, 0, 5}},
    {"atom.cas.b16 t16, [self], b16, c16" THEN_LOAD, {0x10005, 5, 9, 0x10009}},
    {"atom.cas.b64 t64, [self], b64, c64" THEN_LOAD, {4, 5, 9, 4}},
    {"red.global.add.f32 [self], b32" THEN_LOAD, {0x3f800000, 0x40000000, 0, 0x40400000}},
    {"red.add.noftz.f16x2 [self], b32" THEN_LOAD, {0x3c000001, 0x3c000001, 0, 0x40000002}},
    {"list: .branchtargets one, two; brx.idx a32, list; one: add.u32 d32, d32, 1; two: add.u32 "
     "d32, d32, 2",
     {1, 0, 0, 2}},
    {"{ bra skip; trap; skip: } { .reg .b32 d32; bra skip; trap; skip: mov.u32 d32, 1; } add.u32 "
     "d32, d32, 4",
     {0, 0, 0, 4}},
    {"bra skip; multimem.ld_reduce.global.add.u32 d32, [a64]; skip: mov.u32 d32, 3", {0, 0, 0, 3}},
    {"mov.u64 t64, %globaltimer; nanosleep.u32 10; mov.u64 a64, %globaltimer; setp.gt.u64 p, a64, "
     "t64",
     {0, 0, 0, 1}},
};

static const struct row PACKED[] = {
    {"add.u16x2 d32, a32, b32", {0x0001ffff, 0x00020002, 0, 0x00030001}},
    {"min.s16x2 d32, a32, b32", {0x0001ffff, 0x80000002, 0, 0x8000ffff}},
    {"max.u16x2 d32, a32, b32", {0x0001ffff, 0x80000002, 0, 0x8000ffff}},
    {"max.relu.s16x2 d32, a32, b32", {0x0001ffff, 0x8000fffe, 0, 0x00010000}},
    {"cvt.pack.sat.s16.s32 d32, a32, b32", {0x12345, 0xfffffffe, 0, 0x7ffffffe}},
    {"cvt.pack.sat.u8.s32.b32 d32, a32, b32, c32", {300, 0xffffffff, 0x1234abcd, 0xabcdff00}},
    {"cvt.pack.sat.s4.s32.b32 d32, a32, b32, c32", {0xfffffff0, 3, 0x1234abcd, 0x34abcd83}},

    {"vadd.s32.s32.u32.sat d32, a32, b32", {1, 0xffffffff, 0, 0x7fffffff}},
    {"vsub.u32.u32.u32.sat.add d32, a32, b32, c32", {1, 2, 7, 7}},
    {"vabsdiff.u32.s32.s32 d32, a32, b32", {0xfffffffd, 4, 0, 7}},
    {"vmin.s32.s32.s32.max d32, a32, b32, c32", {5, 0xfffffff0, 0xfffffffe, 0xfffffffe}},
    {"vmax.u32.u32.u32.min d32, a32, b32, c32", {5, 9, 0xfffffffe, 9}},
    {"vshr.u32.u32.u32.clamp.add d32, a32, b32, c32", {0x80000000, 4, 1, 0x08000001}},
    {"vshr.s32.s32.u32.clamp d32, a32, b32", {0x80000000, 40, 0, 0xffffffff}},
    {"vshl.u32.u32.u32.wrap.add d32, a32, b32, c32", {3, 33, 1, 7}},
    {"vset.s32.u32.lt d32, a32, b32", {0xffffffff, 0, 0, 1}},
    {"vadd4.u32.u32.u32.sat d32, a32, b32, c32", {0xff800102, 0x01800304, 0, 0xffff0406}},
    {"vsub2.s32.s32.s32 d32, a32, b32, c32", {0x00010000, 0x00010001, 0, 0x0000ffff}},
    {"vavrg4.s32.s32.s32 d32, a32, b32, c32", {0x7fff0001, 0x7f000002, 0, 0x7fff0002}},
    {"vabsdiff4.u32.u32.u32.add d32, a32, b32, c32", {0xff000105, 0x00ff0302, 1000, 1515}},
    {"vmax2.s32.s32.s32 d32, a32, b32, c32", {0x8000ffff, 0x0001fffe, 0, 0x0001ffff}},
    {"vset4.u32.u32.ge d32, a32, b32, c32", {0x01020304, 0x02020205, 0, 0x00010100}},

    {"cvt.rna.tf32.f32 d32, a32", {0xbf801000, 0, 0, 0xbf802000}},
    {"cvt.rn.tf32.f32 d32, a32", {0xbf801000, 0, 0, 0xbf800000}},
    {"cvt.rz.relu.tf32.f32 d32, a32", {0x3f803fff, 0, 0, 0x3f802000}},
    {"cvt.rna.satfinite.tf32.f32 d32, a32", {0x7f7fffff, 0, 0, 0x7f7fe000}},
    {"cvt.rn.satfinite.e4m3x2.f32 d16, a32, b32", {0x7f800000, 0xbf880000, 0, 0x7eb8}},
    {"cvt.rn.satfinite.e4m3x2.f32 d16, a32, b32", {0x7fc00000, 0x3b000000, 0, 0x7f01}},
    {"cvt.rn.satfinite.relu.e5m2x2.f32 d16, a32, b32", {0x47800000, 0xbf800000, 0, 0x7b00}},
    {"cvt.rn.satfinite.e4m3x2.f16x2 d16, a32", {0x5c003c00, 0, 0, 0x7838}},
    {"cvt.rn.f16x2.e4m3x2 d32, a16", {0xfe01, 0, 0, 0xdf001800}},
    {"cvt.rn.f16x2.e4m3x2 d32, a16", {0x7f00, 0, 0, 0x7fff0000}},
    {"cvt.rn.f16x2.e5m2x2 d32, a16", {0x7c01, 0, 0, 0x7c000100}},
    {"fma.rn.f32x2 d64, a64, b64, c64",
     {0x400000003f800000, 0x4040000040400000, 0x3f800000bf800000, 0x40e0000040000000}},
    {"add.rn.f32.f16 d32, a16, b32", {0x3c00, 0x40000000, 0, 0x40400000}},
    {"fma.rn.f32.bf16 d32, a16, b16, c32", {0x4000, 0x4040, 0x3f800000, 0x40e00000}},
    {"min.f32 d32, a32, b32, c32", {0x3f800000, 0x7fc00000, 0xc0000000, 0xc0000000}},
    {"max.abs.f32 d32, a32, b32, c32", {0x3f800000, 0, 0xc0000000, 0x40000000}},

    {"red.global.add.v2.f32 [self], {b32, c32}" THEN_LOAD,
     {0x3f8000003f800000, 0x3f800000, 0x40000000, 0x4040000040000000}},
    {"atom.global.max.noftz.v2.f16 {t16, d16}, [self], {b16, c16}; ld.b32 d32, [self]",
     {0x00013c00, 0x4000, 0x3c00, 0x3c004001}},
    {".reg .b128 w<2>; ld.b128 w0, [self]; mov.b128 w1, w0; mov.b128 {t64, d64}, w1", {1, 2, 0, 2}},
    {".reg .b128 w<2>; mov.b128 w0, {c64, b64}; mov.b128 w1, {a64, a64}; st.b128 [self], w0; "
     "ld.v2.b64 {t64, d64}, [self]; sub.u64 d64, t64, d64",
     {1, 2, 9, 7}},
    {"applypriority.global.L2::evict_normal [self], 128; discard.global.L2 [a64], 128" THEN_LOAD,
     {128, 0, 0, 128}},
};

/* Each would go wrong if two of its registers shared a slot. */
static const struct row LIFETIMES[] = {
    {".reg .b32 x, y; mov.u32 x, 5; again: add.u32 d32, d32, x; mov.u32 y, 1; add.u32 a32, a32, y; "
     "setp.lt.u32 q, a32, 3; @q bra again",
     {0, 0, 0, 15}},
    {".reg .b32 x, y; again: setp.eq.u32 q, a32, 0; @q mov.u32 x, 5; add.u32 d32, d32, x; "
     "mov.u32 y, 1; add.u32 a32, a32, y; setp.lt.u32 q, a32, 3; @q bra again",
     {0, 0, 0, 15}},
    {".reg .b32 x, y; list: .branchtargets again, end; mov.u32 x, 5; again: add.u32 d32, d32, x; "
     "shr.u32 y, d32, 3; brx.idx y, list; end: mov.u32 t32, 0",
     {0, 0, 0, 10}},
};

static void check_rows(const struct row *rows, size_t count)
{
    for (const struct row *row = rows; row < rows + count; row++) {
        struct sample sample = row->sample;
        sample.d = ~sample.d;
        check_result(run_snippet(row->code, &sample, 1), CUDA_SUCCESS, row->code, __LINE__);
        cr_expect_eq(sample.d, row->sample.d, "%s gave 0x%" PRIx64 ", not 0x%" PRIx64, row->code,
                     sample.d, row->sample.d);
    }
}

Test(instructions, integers)
{
    check_rows(INTEGERS, VGPU_COUNT(INTEGERS));
    EXPECT_VALID(INTEGERS);
}

Test(instructions, reals)
{
    check_rows(REALS, VGPU_COUNT(REALS));
    EXPECT_VALID(REALS);
}

Test(instructions, memory_and_control)
{
    check_rows(MEMORY, VGPU_COUNT(MEMORY));
    EXPECT_VALID(MEMORY);
}

Test(instructions, packed_and_narrow_values)
{
    check_rows(PACKED, VGPU_COUNT(PACKED));
    EXPECT_VALID(PACKED);
}

Test(instructions, registers_last_across_loops)
{
    check_rows(LIFETIMES, VGPU_COUNT(LIFETIMES));
    EXPECT_VALID(LIFETIMES);
}
