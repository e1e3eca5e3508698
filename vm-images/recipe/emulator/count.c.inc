/* Makes translated code keep the totals of lab.h. It is included in QEMU's x86 translator.
 *
 * An instruction lasts one nanosecond, and the kinds below last longer. It is counted once it
 * has completed, so one that faults or exits to KVM is not. */

enum { MULTIPLY_NS = 2, DIVIDE_NS = 10, FP_NS = 2, FP_DIVIDE_NS = 7 };

/* The instruction that is being translated. */
static __thread struct {
    int opcode;             /* 0x100 more after the byte 0x0f, and 0 for VEX */
    target_ulong modrm_at;  /* the address that follows the opcode */
    int adds[LAB_TOTALS];   /* what it adds to each total */
    TCGOp *start;           /* the TCG operation before its own */
} insn;

static void lab_gen_add(DisasContext *s, enum LabTotal total, TCGv_i64 amount)
{
    int mode = 2 * GUEST(s) + (CPL(s) != 0);
    size_t at = offsetof(CPUX86State, lab.totals) + 8 * (mode * LAB_TOTALS + total);
    TCGv_i64 sum = tcg_temp_new_i64();
    tcg_gen_ld_i64(sum, cpu_env, at);
    tcg_gen_add_i64(sum, sum, amount);
    tcg_gen_st_i64(sum, cpu_env, at);
    tcg_temp_free_i64(sum);
}

/* Advances the instruction clock. It stops at the end of QEMU's budget, which is the next timer. */
static void lab_gen_stall(int ns)
{
    intptr_t at = offsetof(ArchCPU, neg.icount_decr.u16.low) - offsetof(ArchCPU, env);
    TCGv_i32 budget = tcg_temp_new_i32();
    tcg_gen_ld16u_i32(budget, cpu_env, at);
    tcg_gen_subi_i32(budget, budget, ns);
    tcg_gen_smax_i32(budget, budget, tcg_constant_i32(0));
    tcg_gen_st16_i32(budget, cpu_env, at);
    tcg_temp_free_i32(budget);
}

/* On one path of a conditional branch. The prediction is that it goes where it last went. */
static void lab_gen_outcome(DisasContext *s, bool taken)
{
    size_t at = offsetof(CPUX86State, lab.was_taken) + s->base.pc_next % LAB_BRANCH_SITES;
    TCGv_i64 missed = tcg_temp_new_i64();
    tcg_gen_ld8u_i64(missed, cpu_env, at);
    tcg_gen_xori_i64(missed, missed, taken);
    lab_gen_add(s, LAB_MISPREDICTED, missed);
    tcg_temp_free_i64(missed);
    tcg_gen_st8_i64(tcg_constant_i64(taken), cpu_env, at);
    if (taken) {
        lab_gen_add(s, LAB_CONDITIONAL_TAKEN, tcg_constant_i64(1));
    }
}

/* A `rep` instruction lasts a nanosecond for each repeat, and retires once: here. */
static void lab_gen_end_of_rep(DisasContext *s)
{
    lab_gen_add(s, LAB_INSTRUCTIONS, tcg_constant_i64(1));
    lab_gen_add(s, LAB_STALL_NS, tcg_constant_i64(-1));
}

static void lab_begin_insn(void)
{
    memset(&insn, 0, sizeof insn);
    insn.start = tcg_last_op();
}

/* Notes an SSE or AVX instruction. `map` is 1 after 0x0f, 2 after 0x0f 0x38, or else 0. */
static void lab_note_simd(DisasContext *s, int map, int opcode)
{
    bool fused = map == 2 && opcode >= 0x96 && opcode <= 0xbf && (opcode & 15) >= 6;
    bool scalar = fused ? (opcode & 15) >= 9 && opcode & 1 : s->prefix & (PREFIX_REPZ | PREFIX_REPNZ);
    bool doubles = fused ? s->vex_w : s->prefix & PREFIX_DATA;
    int lanes = scalar ? 1 : (s->vex_l ? 32 : 16) / (doubles ? 8 : 4);
    enum LabTotal kind;

    insn.adds[LAB_SIMD_INSTRUCTIONS] = 1;
    switch (fused ? 0 : map == 1 ? opcode : -1) {
    case 0: kind = LAB_FP_FUSED; break;
    case 0x58: case 0x5c: kind = LAB_FP_ADDS; break;    /* add, sub */
    case 0x59: kind = LAB_FP_MULTIPLIES; break;
    case 0x51: case 0x5e: kind = LAB_FP_DIVIDES; break; /* sqrt, div */
    default: return;
    }
    insn.adds[kind] = lanes;
    insn.adds[LAB_STALL_NS] = (kind == LAB_FP_DIVIDES ? FP_DIVIDE_NS : FP_NS) - 1;
}

/* Notes a branch, a multiplication or a division. Returns whether it is a `rep` instruction. */
static bool lab_note_opcode(DisasContext *s, CPUX86State *env)
{
    bool is_group = insn.opcode == 0xf6 || insn.opcode == 0xf7 || insn.opcode == 0xff;
    int member = is_group ? translator_ldub(env, &s->base, insn.modrm_at) >> 3 & 7 : 0;

    switch (insn.opcode) {
    case 0x70 ... 0x7f: case 0x180 ... 0x18f: case 0xe0 ... 0xe3: /* jcc, loop */
        insn.adds[LAB_CONDITIONAL] = 1;
        break;
    case 0xe8 ... 0xeb: case 0x9a:                                /* call, jmp */
    case 0xc2: case 0xc3: case 0xca: case 0xcb: case 0xcf:        /* ret, iret */
    case 0x105: case 0x107:                                       /* syscall, sysret */
        insn.adds[LAB_UNCONDITIONAL] = 1;
        break;
    case 0xff:                                                    /* indirect call and jmp */
        insn.adds[LAB_UNCONDITIONAL] = member >= 2 && member <= 5;
        break;
    case 0x69: case 0x6b: case 0x1af:                             /* imul */
        insn.adds[LAB_STALL_NS] = MULTIPLY_NS - 1;
        break;
    case 0xf6: case 0xf7:                                         /* mul, imul, div, idiv */
        insn.adds[LAB_STALL_NS] = member >= 6 ? DIVIDE_NS - 1 : member >= 4 ? MULTIPLY_NS - 1 : 0;
        break;
    case 0x6c ... 0x6f: case 0xa4 ... 0xa7: case 0xaa ... 0xaf:   /* string instructions */
        return s->prefix & (PREFIX_REPZ | PREFIX_REPNZ);
    }
    return false;
}

static void lab_note_memory_accesses(void)
{
    bool loads = false, stores = false;
    for (TCGOp *op = QTAILQ_NEXT(insn.start, link); op; op = QTAILQ_NEXT(op, link)) {
        loads |= op->opc == INDEX_op_qemu_ld_i32 || op->opc == INDEX_op_qemu_ld_i64;
        stores |= op->opc == INDEX_op_qemu_st_i32 || op->opc == INDEX_op_qemu_st_i64;
    }
    insn.adds[loads && stores ? LAB_LOAD_STORES : loads ? LAB_LOADS : LAB_STORES] = loads || stores;
}

/* Emits the counting of the instruction that has just been translated. */
static void lab_end_insn(DisasContext *s, CPUX86State *env)
{
    /* Without the instruction clock there is no PMU. */
    if (!(tb_cflags(s->base.tb) & CF_USE_ICOUNT)) {
        return;
    }
    TCGOp *last = tcg_last_op(), *op;
    bool is_rep = lab_note_opcode(s, env);

    lab_note_memory_accesses();
    if (insn.adds[LAB_STALL_NS]) {
        lab_gen_stall(insn.adds[LAB_STALL_NS]);
    }
    insn.adds[is_rep ? LAB_STALL_NS : LAB_INSTRUCTIONS] = 1;
    for (int total = 0; total < LAB_TOTALS; total++) {
        if (insn.adds[total]) {
            lab_gen_add(s, total, tcg_constant_i64(insn.adds[total]));
        }
    }
    /* Nothing runs after a jump, so its counting is moved in front of it. */
    while (s->base.is_jmp == DISAS_NORETURN && (op = tcg_last_op()) != last) {
        QTAILQ_REMOVE(&tcg_ctx->ops, op, link);
        QTAILQ_INSERT_AFTER(&tcg_ctx->ops, insn.start, op, link);
    }
}
