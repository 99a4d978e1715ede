/* The table of methods, and those that only say what the driver is. */
#include "csi/driver.h"

#include "common/log.h"
#include "common/version.h"

#include <csi/messages.pb-c.h>

#define DRIVER_NAME "csi.rdmafs"

static void get_registration(void *context, struct rfs_grpc_call *call, const void *request)
{
    const struct rfs_csi_driver *driver = context;
    Csi__Registration reply = CSI__REGISTRATION__INIT;
    char *versions[] = { "1.0.0" };

    (void)request;
    reply.type = "CSIPlugin";
    reply.name = DRIVER_NAME;
    reply.endpoint = (char *)driver->settings.kubelet_socket;
    reply.n_versions = RFS_COUNT_OF(versions);
    reply.versions = versions;
    rfs_grpc_reply(call, &reply.base);
}

/* After a failure the kubelet tries again by itself. */
static void note_registration(void *context, struct rfs_grpc_call *call, const void *request)
{
    const Csi__RegistrationStatus *status = request;

    (void)context;
    if (status->registered)
        rfs_log("registered with the kubelet");
    else
        rfs_log("the kubelet has not registered the driver: %s", status->error);
    rfs_grpc_reply(call, NULL);
}

static void get_plugin_info(void *context, struct rfs_grpc_call *call, const void *request)
{
    Csi__PluginInfo reply = CSI__PLUGIN_INFO__INIT;

    (void)context, (void)request;
    reply.name = DRIVER_NAME;
    reply.version = (char *)rfs_version;
    rfs_grpc_reply(call, &reply.base);
}

/* It has no controller, no topology and no expansion. */
static void get_plugin_capabilities(void *context, struct rfs_grpc_call *call, const void *request)
{
    (void)context, (void)request;
    rfs_grpc_reply(call, NULL);
}

/* The stores do not count: restarting the driver would mend none of them. */
static void probe(void *context, struct rfs_grpc_call *call, const void *request)
{
    Csi__Readiness reply = CSI__READINESS__INIT;
    Csi__Readiness__Flag ready = CSI__READINESS__FLAG__INIT;

    (void)context, (void)request;
    ready.value = true;
    reply.ready = &ready;
    rfs_grpc_reply(call, &reply.base);
}

static void get_node_info(void *context, struct rfs_grpc_call *call, const void *request)
{
    const struct rfs_csi_driver *driver = context;
    Csi__NodeInfo reply = CSI__NODE_INFO__INIT;

    (void)request;
    reply.node_id = (char *)driver->settings.node_id;
    rfs_grpc_reply(call, &reply.base);
}

/* Without the last, the kubelet would ask for ReadWriteOnce in a mode that allows only one pod. */
static void get_node_capabilities(void *context, struct rfs_grpc_call *call, const void *request)
{
    static const Csi__NodeCapabilities__Type types[] = {
        CSI__NODE_CAPABILITIES__TYPE__VOLUME_STATS, CSI__NODE_CAPABILITIES__TYPE__VOLUME_CONDITION,
        CSI__NODE_CAPABILITIES__TYPE__SINGLE_NODE_MULTI_WRITER
    };
    Csi__NodeCapabilities reply = CSI__NODE_CAPABILITIES__INIT;
    Csi__NodeCapabilities__Call calls[RFS_COUNT_OF(types)];
    Csi__NodeCapabilities__Entry entries[RFS_COUNT_OF(types)];
    Csi__NodeCapabilities__Entry *list[RFS_COUNT_OF(types)];

    (void)context, (void)request;
    for (size_t i = 0; i < RFS_COUNT_OF(types); i++) {
        csi__node_capabilities__call__init(&calls[i]);
        csi__node_capabilities__entry__init(&entries[i]);
        calls[i].type = types[i];
        entries[i].call = &calls[i];
        list[i] = &entries[i];
    }
    reply.n_entries = RFS_COUNT_OF(list);
    reply.entries = list;
    rfs_grpc_reply(call, &reply.base);
}

const struct rfs_grpc_method rfs_csi_methods[] = {
    { "/pluginregistration.Registration/GetInfo", &csi__empty__descriptor, get_registration },
    { "/pluginregistration.Registration/NotifyRegistrationStatus",
      &csi__registration_status__descriptor, note_registration },
    { "/csi.v1.Identity/GetPluginInfo", &csi__empty__descriptor, get_plugin_info },
    { "/csi.v1.Identity/GetPluginCapabilities", &csi__empty__descriptor, get_plugin_capabilities },
    { "/csi.v1.Identity/Probe", &csi__empty__descriptor, probe },
    { "/csi.v1.Node/NodeGetInfo", &csi__empty__descriptor, get_node_info },
    { "/csi.v1.Node/NodeGetCapabilities", &csi__empty__descriptor, get_node_capabilities },
    { "/csi.v1.Node/NodePublishVolume", &csi__publish__descriptor, rfs_csi_publish },
    { "/csi.v1.Node/NodeUnpublishVolume", &csi__published__descriptor, rfs_csi_unpublish },
    { "/csi.v1.Node/NodeGetVolumeStats", &csi__published__descriptor, rfs_csi_stats },
    { 0 },
};
