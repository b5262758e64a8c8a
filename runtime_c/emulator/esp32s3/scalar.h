/* The scalar instructions, and the unaligned accesses, that QEMU's core lacks. */

STEP(read_accx) { a[i->au] = i->lane ? (accx >> 32) & 0xff : accx; }
STEP(read_qacc_l) { a[i->au] = qacc_word(0, i->lane); }
STEP(read_qacc_h) { a[i->au] = qacc_word(1, i->lane); }
STEP(read_ua_state) { a[i->au] = ua_state.u32[i->lane]; }
STEP(read_sar_byte) { a[i->au] = sar_byte; }
STEP(write_qacc_l) { set_qacc_word(0, i->lane, a[i->ax]); }
STEP(write_qacc_h) { set_qacc_word(1, i->lane, a[i->ax]); }
STEP(write_ua_state) { ua_state.u32[i->lane] = a[i->ax]; }
STEP(write_sar_byte) { sar_byte = a[i->ax] & 15; }
STEP(salt) { a[i->au] = (int32_t)a[i->ax] < (int32_t)a[i->ay]; }
STEP(saltu) { a[i->au] = a[i->ax] < a[i->ay]; }

STEP(write_accx)
{
    const uint32_t low = i->lane ? accx : a[i->ax], high = i->lane ? a[i->ax] : accx >> 32;
    accx = extend40((uint64_t)high << 32 | low);
}

/* Performs the scalar load or store at `pc` byte by byte. Returns its size, or 0 if it is none. */
static int unaligned_access(const uint8_t *pc)
{
    enum { L16UI = 1, L32I = 2, S16I = 5, S32I = 6, L16SI = 9 }; /* field r where op0 is WIDE */
    enum { WIDE = 2, L32I_N = 8, S32I_N = 9 };                   /* field op0 */
    const int op0 = pc[0] & 15, t = pc[0] >> 4, s = pc[1] & 15, r = pc[1] >> 4;
    const int kind = op0 == WIDE ? r : op0 == L32I_N ? L32I : op0 == S32I_N ? S32I : 0;
    const bool is_store = kind == S16I || kind == S32I;
    if (!is_store && kind != L16UI && kind != L16SI && kind != L32I)
        return 0;

    const int bytes = kind == L32I || kind == S32I ? 4 : 2;
    volatile uint8_t *data = (uint8_t *)a[s] + bytes * (op0 == WIDE ? pc[2] : r);
    uint32_t value = 0;
    for (int n = 0; n < bytes; n++) {
        if (is_store)
            data[n] = a[t] >> 8 * n;
        value |= (uint32_t)data[n] << 8 * n;
    }
    if (!is_store)
        a[t] = kind == L16SI ? (uint32_t)extend(value, 16) : value;
    return op0 == WIDE ? 3 : 2;
}
