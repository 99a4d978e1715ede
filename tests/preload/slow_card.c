/* A library for LD_PRELOAD that stands for a card's firmware.
 *
 * It prints "card: CALL on THREAD" for each call that waits for the card, and the ACK timeout that
 * a queue pair is given. Creating a queue pair takes until the file named by SLOW_CARD is gone, and
 * registering memory until the one named by SLOW_REGISTRATION is. That fails if the file has data.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void *tell(const char *call)
{
    char thread[16];

    pthread_getname_np(pthread_self(), thread, sizeof(thread));
    (void)fprintf(stderr, "card: %s on %s\n", call, thread);
    if (strcmp(call, "ibv_reg_mr_iova2") == 0)
        return dlsym(RTLD_NEXT, call);
    return dlvsym(RTLD_NEXT, call, call[0] == 'i' ? "IBVERBS_1.1" : "RDMACM_1.0");
}

#define REAL(call) (__extension__(__typeof__(&(call))) tell(#call))

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return REAL(ibv_alloc_pd)(context);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    return REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return REAL(ibv_destroy_cq)(cq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp *queue_pair = REAL(ibv_create_qp)(pd, qp_init_attr);
    const char *path = getenv("SLOW_CARD");

    while (path && access(path, F_OK) == 0)
        usleep(20000);
    return queue_pair;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (attr_mask & IBV_QP_TIMEOUT)
        (void)fprintf(stderr, "card: ACK timeout %u\n", attr->timeout);
    return REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    return REAL(ibv_destroy_qp)(qp);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    __typeof__(&ibv_reg_mr_iova2) real = REAL(ibv_reg_mr_iova2);
    const char *path = getenv("SLOW_REGISTRATION");
    struct stat status;

    while (path && stat(path, &status) == 0) {
        if (status.st_size) {
            errno = ENOMEM;
            return NULL;
        }
        usleep(20000);
    }
    return real(pd, addr, length, iova, access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return REAL(ibv_dereg_mr)(mr);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
    return REAL(rdma_resolve_route)(id, timeout_ms);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    return REAL(rdma_accept)(id, conn_param);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    return REAL(rdma_destroy_id)(id);
}
