/* The firmware's commands for queue pairs, in the manner of the driver's mlx5_ifc.h: each member has
 * a byte for each of its bits, so the compiler works out where it lies. Unused fields are gaps. */
#include <stddef.h>
#include <stdint.h>

typedef uint8_t bit;

struct path {
    bit flags[16], pkey_index[16];
    bit gap1[8], grh[1], mlid[7], rlid[16];
    bit ack_timeout[5], gap2[3], src_addr_index[8], log_rtm[4], stat_rate[4], hop_limit[8];
    bit gap3[4], tclass[8], flow_label[20];
    bit rgid_rip[128];
    bit force_flags[8], ecn[2], dscp[6], udp_sport[16];
    bit dei_cfi[1], eth_prio[3], sl[4], vhca_port_num[8], rmac[48];
};

struct qpc {
    bit state[4], lag_tx_port_affinity[4], st[8], gap1[3], pm_state[2], gap2[11];
    bit flags[8], pd[24];
    bit mtu[3], log_msg_max[5], gap3[1], log_rq_size[4], log_rq_stride[3], no_sq[1], log_sq_size[4], gap4[11];
    bit counter_set_id[8], uar_page[24];
    bit send_dbr_mode[2], gap5[6], user_index[24];
    bit gap6[3], log_page_size[5], remote_qpn[24];
    struct path primary, secondary;
    bit log_ack_req_freq[4], gap7[4], log_sra_max[3], gap8[2], retry_count[3], rnr_retry[3], gap9[13];
    bit gap10[32];
    bit gap11[8], next_send_psn[24];
    bit gap12[8], cqn_snd[24];
    bit gap13[8], deth_sqpn[24];
    bit gap14[32];
    bit gap15[8], last_acked_psn[24];
    bit gap16[8], ssn[24];
    bit gap17[8], log_rra_max[3], gap18[1], atomic_mode[4], rre[1], rwe[1], rae[1], gap19[13];
    bit gap20[3], min_rnr_nak[5], next_rcv_psn[24];
    bit gap21[8], xrcd[24];
    bit gap22[8], cqn_rcv[24];
    bit dbr_addr[64];
    bit q_key[32];
    bit gap23[5], rq_type[3], srqn_rmpn_xrqn[24];
    bit gap24[8], rmsn[24];
    bit hw_sq_wqebb_counter[16], sw_sq_wqebb_counter[16];
    bit hw_rq_counter[32], sw_rq_counter[32];
    bit gap25[48], cs_req[8], cs_res[8];
    bit dc_access_key[64];
    bit gap26[3], dbr_umem_valid[1], gap27[156];
    bit dbr_umem_id[32];
};

/* Also the answer to a query, which has its status where a command has its opcode. */
struct command {
    bit opcode[16], uid[16], gap1[16], op_mod[16];
    bit gap2[8], qpn[24], gap3[32];
    bit opt_param_mask[32], ece[32];
    struct qpc qpc;
    bit wq_umem_offset[64], wq_umem_id[32], gap4[32];
};

enum { COMMAND_BYTES = sizeof(struct command) / 8, SHORT_BYTES = offsetof(struct command, opt_param_mask) / 8 };
_Static_assert(sizeof(struct qpc) == 0x740 && sizeof(struct command) == 0x880, "as in the driver");

enum { CREATE_MKEY = 0x200, CREATE_QP = 0x500, RST2INIT = 0x502, INIT2RTR, RTR2RTS, TO_ERR = 0x507, TO_RST = 0x50a, QUERY_QP };
enum { SERVICE_RC = 0, SERVICE_DCI = 5 };
enum { STATE_RST, STATE_INIT, STATE_RTR, STATE_RTS, STATE_ERR = 6 };

#define PLACE(field) offsetof(struct command, field), sizeof((struct command *)0)->field
#define SET(buffer, field, value) set_bits(buffer, PLACE(field), value)
#define GET(buffer, field) get_bits(buffer, PLACE(field))
#define ADDRESS(buffer, field) ((uint8_t *)(buffer) + offsetof(struct command, field) / 8)

static inline void set_bits(void *buffer, size_t first, size_t width, uint64_t value) {
    for (size_t at = first + width; at-- > first; value >>= 1) {
        uint8_t *byte = (uint8_t *)buffer + at / 8, mask = 0x80 >> at % 8;
        *byte = value & 1 ? *byte | mask : *byte & ~mask;
    }
}

static inline uint64_t get_bits(const void *buffer, size_t first, size_t width) {
    uint64_t value = 0;
    for (size_t at = first; at < first + width; at++) value = value << 1 | (((const uint8_t *)buffer)[at / 8] >> (7 - at % 8) & 1);
    return value;
}
