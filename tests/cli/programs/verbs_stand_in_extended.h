/* The stand-in's ibv_wr_* functions and extended completion queues. */

__thread uint64_t stand_in_arguments[5];

#define KEEP(...) memcpy(stand_in_arguments, (uint64_t[5]){__VA_ARGS__}, sizeof stand_in_arguments)

typedef struct ibv_qp_ex *Qp;

static void start_batch(Qp qp) {
    struct pair *pair = (void *)qp;
    lock(&pair->lock);
    pair->error = pair->signalled = 0;
}

static void abort_batch(Qp qp) { unlock(&((struct pair *)qp)->lock); }

static int refuse_batch(Qp qp) { return abort_batch(qp), with_errno(EINVAL); }

static int complete_batch(Qp qp) {
    struct pair *pair = (void *)qp;
    int error = pair->error;
    for (int index = 0; !error && index < pair->signalled; index++) complete_send(&qp->qp_base, pair->ids[index]);
    unlock(&pair->lock);
    return with_errno(error);
}

static void build(Qp qp) {
    struct pair *pair = (void *)qp;
    if (is_signalled(&qp->qp_base, qp->wr_flags)) pair->ids[pair->signalled++] = qp->wr_id;
}

static void with_word(Qp qp, uint32_t word) { KEEP(word), build(qp); }
static void with_target(Qp qp, uint32_t key, uint64_t address) { KEEP(key, address), build(qp); }
static void write_immediate(Qp qp, uint32_t key, uint64_t address, uint32_t word) { KEEP(key, address, word), build(qp); }
static void add(Qp qp, uint32_t key, uint64_t address, uint64_t amount) { KEEP(key, address, amount), build(qp); }
static void swap(Qp qp, uint32_t key, uint64_t address, uint64_t old, uint64_t new) { KEEP(key, address, old, new), build(qp); }
static void write_word(Qp qp, uint32_t key, uint64_t address, const void *word) { KEEP(key, address, (uintptr_t)word), build(qp); }
static void segment(Qp qp, void *header, uint16_t length, uint16_t size) { KEEP((uintptr_t)header, length, size), build(qp); }

static void bind_window(Qp qp, struct ibv_mw *window, uint32_t key, const struct ibv_mw_bind_info *binding) {
    KEEP((uintptr_t)window, key, (uintptr_t)binding), build(qp);
}

static void set_address(Qp qp, struct ibv_ah *handle, uint32_t number, uint32_t key) { KEEP((uintptr_t)handle, number, key); }
static void set_inline(Qp qp, void *data, size_t length) { KEEP((uintptr_t)data, length); }
static void set_inline_list(Qp qp, size_t count, const struct ibv_data_buf *list) { KEEP(count, (uintptr_t)list); }
static void set_buffer(Qp qp, uint32_t key, uint64_t address, uint32_t length) { KEEP(key, address, length); }

static void set_buffer_list(Qp qp, size_t count, const struct ibv_sge *list) {
    KEEP(count, (uintptr_t)list);
    if (count > 2) ((struct pair *)qp)->error = ENOMEM;
}

static void extend(struct pair *pair) {
    pair->is_extended = true;
    pair->public = (struct ibv_qp_ex){
        pair->public.qp_base,
        .wr_start = start_batch, .wr_complete = refuse_batch, .wr_abort = abort_batch,
        .wr_send = build, .wr_send_imm = with_word, .wr_send_inv = with_word, .wr_send_tso = segment,
        .wr_rdma_read = with_target, .wr_rdma_write = with_target, .wr_rdma_write_imm = write_immediate,
        .wr_atomic_fetch_add = add, .wr_atomic_cmp_swp = swap, .wr_atomic_write = write_word,
        .wr_bind_mw = bind_window, .wr_local_inv = with_word, .wr_set_ud_addr = set_address,
        .wr_set_inline_data = set_inline, .wr_set_inline_data_list = set_inline_list,
        .wr_set_sge = set_buffer, .wr_set_sge_list = set_buffer_list,
    };
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { return ((struct pair *)qp)->is_extended ? (Qp)qp : NULL; }

static struct ibv_wc *current(struct ibv_cq_ex *cq) {
    struct queue *queue = (void *)cq;
    return &queue->entries[(queue->read - 1) % DEPTH];
}

static int advance(struct ibv_cq_ex *cq) {
    struct queue *queue = (void *)cq;
    if (queue->read == queue->written) return with_errno(ENOENT);
    queue->read++;
    cq->status = current(cq)->status;
    cq->wr_id = current(cq)->wr_id;
    return with_errno(0);
}

static void end_poll(struct ibv_cq_ex *cq) { unlock(&((struct queue *)cq)->lock); }

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attributes) {
    lock(&((struct queue *)cq)->lock);
    int result = advance(cq);
    if (result) end_poll(cq);
    return result;
}

/* A failed completion has none. */
static enum ibv_wc_opcode read_opcode(struct ibv_cq_ex *cq) {
    if (cq->status) abort();
    return current(cq)->opcode;
}

static uint32_t read_vendor_error(struct ibv_cq_ex *cq) { return current(cq)->vendor_err; }
static uint32_t read_length(struct ibv_cq_ex *cq) { return current(cq)->byte_len; }
static uint32_t read_number(struct ibv_cq_ex *cq) { return current(cq)->qp_num; }
static uint32_t read_sender(struct ibv_cq_ex *cq) { return current(cq)->src_qp; }

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init) {
    struct ibv_cq_ex *cq = (void *)create_cq(context);
    *cq = (struct ibv_cq_ex){context, .start_poll = start_poll, .next_poll = advance, .end_poll = end_poll,
                             .read_opcode = read_opcode, .read_vendor_err = read_vendor_error};
    /* As in mlx4, which does not clear the structure. */
    cq->read_byte_len = cq->read_qp_num = cq->read_src_qp = (void *)1;
    if (init->wc_flags & IBV_WC_EX_WITH_BYTE_LEN) cq->read_byte_len = read_length;
    if (init->wc_flags & IBV_WC_EX_WITH_QP_NUM) cq->read_qp_num = read_number;
    if (init->wc_flags & IBV_WC_EX_WITH_SRC_QP) cq->read_src_qp = read_sender;
    return cq;
}
