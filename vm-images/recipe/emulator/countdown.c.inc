/* Runs many turns of a countdown loop in one step. It is included in both of QEMU's translators.
 *
 * Such a loop has two instructions: subtract one from a register, and branch back unless that gave
 * zero. It is the tests' work of known length. The machine sees the same registers, clock and counts
 * as if each turn had been run, and its timers interrupt at the same instruction. */

/* Whether the `bytes` at `address` can be read ahead, and the instruction clock is on. */
static bool lab_may_skip(DisasContextBase *base, target_ulong address, int bytes)
{
    return tb_cflags(base->tb) & CF_USE_ICOUNT && is_same_page(base, address) &&
           is_same_page(base, address + bytes - 1);
}

/* Skips as many turns as fit before the next timer, and puts that number in `turns`. The last two
 * are left, so the turn that follows sets the flags and takes the branch. */
static void lab_gen_skip_turns(TCGv_i64 counter, TCGv_i64 turns)
{
    intptr_t at = offsetof(ArchCPU, neg.icount_decr.u16.low) - offsetof(ArchCPU, env);
    TCGv_i64 budget = tcg_temp_new_i64(), most = tcg_temp_new_i64();

    tcg_gen_ld16u_i64(budget, cpu_env, at);
    tcg_gen_shri_i64(most, budget, 1);
    tcg_gen_umax_i64(turns, counter, tcg_constant_i64(2));
    tcg_gen_subi_i64(turns, turns, 2);
    tcg_gen_umin_i64(turns, turns, most);
    tcg_gen_sub_i64(counter, counter, turns);
    tcg_gen_sub_i64(budget, budget, turns);
    tcg_gen_sub_i64(budget, budget, turns);
    tcg_gen_st16_i64(budget, cpu_env, at);
    tcg_temp_free_i64(budget);
    tcg_temp_free_i64(most);
}

#ifdef TARGET_AARCH64
/* For `1: subs xN, xN, #1; b.ne 1b`. The PMU counts by the instruction clock. */
static void lab_gen_countdown(DisasContext *s, CPUARMState *env, uint32_t insn)
{
    const uint32_t subtract_one = 0xf1000400, branch_back = 0x54ffffe1;
    int reg = insn & 31;

    if (reg == 31 || insn != (subtract_one | reg << 5 | reg) || s->ss_active ||
        !lab_may_skip(&s->base, s->pc_curr, 8) ||
        translator_ldl(env, &s->base, s->pc_curr + 4) != branch_back) {
        return;
    }
    TCGv_i64 turns = tcg_temp_new_i64();
    lab_gen_skip_turns(cpu_X[reg], turns);
    tcg_temp_free_i64(turns);
}
#else
/* For `1: dec rN; jnz 1b`, whose first byte says which half of the registers has rN. */
static void lab_gen_countdown(DisasContext *s, CPUX86State *env)
{
    const uint32_t decrement_and_branch_back = 0xfb75c8ff, register_bits = 0x700;
    target_ulong address = s->base.pc_next;

    if (!CODE64(s) || s->flags & HF_TF_MASK || !lab_may_skip(&s->base, address, 5)) {
        return;
    }
    uint8_t prefix = translator_ldub(env, &s->base, address);
    uint32_t rest = translator_ldl(env, &s->base, address + 1);
    if ((prefix & ~1) != 0x48 || (rest & ~register_bits) != decrement_and_branch_back) {
        return;
    }
    TCGv_i64 turns = tcg_temp_new_i64();
    lab_gen_skip_turns(cpu_regs[(prefix & 1) << 3 | (rest & register_bits) >> 8], turns);
    lab_gen_add(s, LAB_CONDITIONAL, turns);
    lab_gen_add(s, LAB_CONDITIONAL_TAKEN, turns);
    tcg_gen_shli_i64(turns, turns, 1);
    lab_gen_add(s, LAB_INSTRUCTIONS, turns);
    tcg_temp_free_i64(turns);
}
#endif
