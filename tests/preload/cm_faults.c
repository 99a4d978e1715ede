/* A library for LD_PRELOAD with faults of the connection manager that Soft-RoCE does not have.
 *
 * NO_GUID=DEVICE     The device has no node GUID, like a virtual function that was given none.
 * NO_DEVICE=1        The first request comes without a device, as it does from such a function.
 * NO_ANSWERS=FILE    While the file is there, acceptances are lost and refusals are held back.
 */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(call, version) (__extension__(__typeof__(&(call))) dlvsym(RTLD_NEXT, #call, version))

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    const char *name = getenv("NO_GUID");

    if (name && strcmp(name, device->name) == 0)
        return 0;
    return REAL(ibv_get_device_guid, "IBVERBS_1.1")(device);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
    static unsigned requests;
    int result = REAL(rdma_get_cm_event, "RDMACM_1.0")(channel, event);

    if (result == 0 && (*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST && requests++ == 0 &&
        getenv("NO_DEVICE")) {
        (void)fputs("cm: a request without a device\n", stderr);
        (*event)->id->verbs = NULL;
    }
    return result;
}

static bool gives_no_answers(void)
{
    const char *path = getenv("NO_ANSWERS");

    return path && access(path, F_OK) == 0;
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
    return gives_no_answers() ? 0 : REAL(rdma_accept, "RDMACM_1.0")(id, conn_param);
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    while (gives_no_answers())
        usleep(20000);
    return REAL(rdma_destroy_id, "RDMACM_1.0")(id);
}
