#include "transport/provider/ucx/context.h"

#include "common/log.h"
#include "common/text.h"
#include "transport/provider/verbs/verbs.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>

/* Before this version, keepalive gives an RC endpoint a UD lane, and an assertion in UCX aborts the
 * process if that endpoint is closed while it connects. The side channel has a keepalive of its
 * own. */
enum { SAFE_RC_KEEPALIVE_SINCE_MINOR = 14 };

/* UCX_<prefix><name> in the environment overrides each of these. */
static const struct setting {
    const char *prefix;
    const char *name;
    const char *value;
} settings[] = {
    /* Shared memory would open the process to others on its machine. */
    { "", "TLS", "^shm,self,cuda,rocm" },
    { "", "SOCKADDR_TLS_PRIORITY", "" },
    { "", "WARN_INVALID_CONFIG", "n" },
    /* Not on-demand paging, whose one key covers the whole process. */
    { "IB_", "REG_METHODS", "rcache,direct" },
    { "TCP_", "KEEPIDLE", "3s" },
    { "TCP_", "KEEPINTVL", "1s" },
    { "TCP_", "KEEPCNT", "3" },
    /* A blocking connect over a dead rail would hold up the link's end for minutes. */
    { "TCP_", "CONN_NB", "y" },
    { "TCP_", "TX_SEG_SIZE", "64k" },
    /* A worker has one peer, which sends it little. */
    { "IB_", "RX_QUEUE_LEN", "256" },
};

static const char *keepalive_interval(const struct rfs_ucx_context *context)
{
    bool may_have_rc = strchr(context->devices, ':') || strcmp(context->devices, "all") == 0;
    unsigned major;
    unsigned minor;
    unsigned release;

    rfs_ucx_calls.ucp_get_version(&major, &minor, &release);
    return may_have_rc && major == 1 && minor < SAFE_RC_KEEPALIVE_SINCE_MINOR ? "inf" : "3s";
}

/* Whether UCX wants the prefix depends on its version and on the setting, so it gets both. */
static void apply(ucp_config_t *config, const struct setting *setting)
{
    char variable[64];

    rfs_text_format(variable, sizeof(variable), "UCX_%s%s", setting->prefix, setting->name);
    if (getenv(variable))
        return;
    rfs_ucx_calls.ucp_config_modify(config, variable + strlen("UCX_"), setting->value);
    if (setting->prefix[0])
        rfs_ucx_calls.ucp_config_modify(config, setting->name, setting->value);
}

static int start_context(const struct rfs_ucx *ucx, struct rfs_ucx_context *context,
                         struct rfs_error *error)
{
    const ucp_params_t parameters = { .field_mask = UCP_PARAM_FIELD_FEATURES |
                                                    UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                      .features = UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
                                      .mt_workers_shared = 1 };
    char tos[8];
    ucp_config_t *config;
    ucs_status_t status = rfs_ucx_calls.ucp_config_read(NULL, NULL, &config);

    if (status != UCS_OK)
        return rfs_ucx_fail(error, status, "read its UCX_* settings");
    for (size_t i = 0; i < RFS_COUNT_OF(settings); i++)
        apply(config, &settings[i]);
    apply(config, &(struct setting){ "", "NET_DEVICES", context->devices });
    apply(config, &(struct setting){ "", "KEEPALIVE_INTERVAL", keepalive_interval(context) });
    /* The check takes a packet's IP version from a field that Soft-RoCE does not fill. */
    if (strncmp(context->devices, "rxe", strlen("rxe")) == 0)
        apply(config, &(struct setting){ "UD_", "ETH_DGID_CHECK", "n" });
    rfs_text_format(tos, sizeof(tos), "%u", ucx->provider.tos);
    if (ucx->provider.tos)
        apply(config, &(struct setting){ "IB_", "TRAFFIC_CLASS", tos });
    status = rfs_ucx_calls.ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &parameters, config,
                                            &context->handle);
    rfs_ucx_calls.ucp_config_release(config);
    if (status == UCS_OK)
        return 0;
    rfs_ucx_fail(error, status, "start");
    return rfs_error_prefix(error, "on %s (see UCX_NET_DEVICES and UCX_TLS)", context->devices);
}

static bool is_address(const struct sockaddr *some, const union rfs_address *wanted)
{
    union rfs_address address = { 0 };

    if (!some || some->sa_family != wanted->any.sa_family)
        return false;
    memcpy(&address, some, rfs_address_length(wanted));
    return rfs_address_equal(&address, wanted);
}

/* `address` has no port. All of 127.0.0.0/8 is on the interface that has 127.0.0.1. */
static void name_interface(const union rfs_address *address, char *name, size_t size)
{
    struct ifaddrs *all;

    rfs_text_format(name, size, "lo");
    if (getifaddrs(&all))
        return;
    for (const struct ifaddrs *each = all; each; each = each->ifa_next) {
        if (is_address(each->ifa_addr, address))
            rfs_text_format(name, size, "%.*s", (int)strcspn(each->ifa_name, ":"), each->ifa_name);
    }
    freeifaddrs(all);
}

/* As UCX_NET_DEVICES spells them. UCX skips a port that the device does not have. */
static void name_devices(const struct rfs_ucx *ucx, union rfs_address local, char *devices)
{
    const char *chosen = getenv("UCX_NET_DEVICES");
    char interface[RFS_DEVICE_NAME_SIZE];
    struct rfs_ports ports;
    struct rfs_error ignored;

    rfs_address_set_port(&local, 0);
    name_interface(&local, interface, sizeof(interface));
    rfs_text_format(devices, RFS_UCX_DEVICES_SIZE, "%s", chosen ? chosen : interface);
    if (chosen || rfs_verbs_scan(ucx->devices, &ports, &ignored))
        return;
    for (size_t i = 0; i < ports.count; i++) {
        const char *device = ports.each[i].device;

        if (rfs_address_equal(&ports.each[i].interface.address, &local))
            rfs_text_format(devices, RFS_UCX_DEVICES_SIZE, "%s:1,%s:2,%s", device, device,
                            interface);
    }
}

static struct rfs_ucx_context *find_or_add(struct rfs_ucx *ucx, const char *devices,
                                           struct rfs_error *error)
{
    const struct rfs_memory *memory = ucx->provider.memory;
    struct rfs_ucx_context *context;

    RFS_LIST_EACH (&ucx->contexts, known, struct rfs_ucx_context, in_ucx) {
        if (strcmp(known->devices, devices) == 0)
            return known;
    }
    context = calloc(1, sizeof(*context) + rfs_memory_region_count(memory) * sizeof(ucp_mem_h));
    if (!context) {
        rfs_fail_memory(error);
        return NULL;
    }
    context->memory = memory;
    rfs_text_format(context->devices, sizeof(context->devices), "%s", devices);
    if (start_context(ucx, context, error)) {
        free(context);
        return NULL;
    }
    pthread_mutex_init(&context->lock, NULL);
    rfs_list_append(&ucx->contexts, &context->in_ucx);
    return context;
}

int rfs_ucx_context_get(struct rfs_ucx *ucx, const union rfs_address *local,
                        struct rfs_ucx_context **out, struct rfs_error *error)
{
    char devices[RFS_UCX_DEVICES_SIZE];

    name_devices(ucx, *local, devices);
    pthread_mutex_lock(&ucx->lock);
    *out = find_or_add(ucx, devices, error);
    pthread_mutex_unlock(&ucx->lock);
    return *out ? 0 : -error->code;
}

int rfs_ucx_context_register(struct rfs_ucx_context *context, const struct rfs_region *region,
                             ucp_mem_h *out, struct rfs_error *error)
{
    const ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
        .address = region->base,
        .length = region->size,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                UCP_MEM_MAP_PROT_REMOTE_READ,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    ucs_status_t status = UCS_OK;

    pthread_mutex_lock(&context->lock);
    *out = context->regions[region->index];
    if (!*out)
        status = rfs_ucx_calls.ucp_mem_map(context->handle, &parameters, out);
    if (status == UCS_OK)
        context->regions[region->index] = *out;
    pthread_mutex_unlock(&context->lock);
    return status == UCS_OK ? 0 : rfs_ucx_fail(error, status, "register memory (see ulimit -l)");
}

/* UCX reports its lanes only as text, with a line like "lane[0]:  1:tcp/eth0.0 md[1] ..." for
 * each. */
static void name_lanes(ucp_ep_h endpoint, char *lanes, size_t size)
{
    char text[4096] = "";
    FILE *stream = fmemopen(text, sizeof(text) - 1, "w");

    lanes[0] = '\0';
    if (!stream)
        return;
    rfs_ucx_calls.ucp_ep_print_info(endpoint, stream);
    fclose(stream);
    for (const char *line = strstr(text, "lane["); line; line = strstr(line + 1, "lane[")) {
        size_t used = strlen(lanes);
        char lane[RFS_DEVICE_NAME_SIZE];

        if (sscanf(line, "lane[%*[0-9]]: %*[0-9]:%63[^. ]", lane) == 1 && !strstr(lanes, lane))
            rfs_text_format(lanes + used, size - used, "%s%s", used ? " and " : "", lane);
    }
}

void rfs_ucx_context_announce(struct rfs_ucx_context *context, ucp_ep_h endpoint)
{
    char lanes[sizeof(context->announced)];

    name_lanes(endpoint, lanes, sizeof(lanes));
    pthread_mutex_lock(&context->lock);
    if (strcmp(lanes, context->announced) != 0)
        rfs_log("UCX chose %s%s", lanes,
                strncmp(lanes, "tcp/", strlen("tcp/")) == 0 ? ", which is TCP and not RDMA" : "");
    memcpy(context->announced, lanes, sizeof(lanes));
    pthread_mutex_unlock(&context->lock);
}

static void destroy_context(struct rfs_ucx_context *context)
{
    for (size_t i = 0; i < rfs_memory_region_count(context->memory); i++) {
        if (context->regions[i])
            rfs_ucx_calls.ucp_mem_unmap(context->handle, context->regions[i]);
    }
    rfs_ucx_calls.ucp_cleanup(context->handle);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

int rfs_ucx_create(struct rfs_loop *loop, const struct rfs_memory *memory, const char *devices,
                   uint8_t tos, struct rfs_ucx **out, struct rfs_error *error)
{
    struct rfs_ucx *ucx;

    if (rfs_ucx_hold(error))
        return -error->code;
    ucx = calloc(1, sizeof(*ucx));
    if (!ucx) {
        rfs_ucx_release();
        return rfs_fail_memory(error);
    }
    ucx->provider = (struct rfs_provider){
        .operations = &rfs_ucx_operations, .loop = loop, .memory = memory, .tos = tos
    };
    ucx->devices = devices;
    pthread_mutex_init(&ucx->lock, NULL);
    rfs_list_init(&ucx->contexts);
    *out = ucx;
    return 0;
}

void rfs_ucx_destroy(struct rfs_ucx *ucx)
{
    while (ucx->served_count)
        rfs_loop_turn(ucx->provider.loop);
    RFS_LIST_EACH (&ucx->contexts, context, struct rfs_ucx_context, in_ucx)
        destroy_context(context);
    pthread_mutex_destroy(&ucx->lock);
    free(ucx);
    rfs_ucx_release();
}

struct rfs_provider *rfs_ucx_provider(struct rfs_ucx *ucx)
{
    return &ucx->provider;
}
