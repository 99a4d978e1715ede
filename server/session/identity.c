#include "server/session/identity.h"

#include "common/process.h"
#include "common/text.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LONGEST_HARDWARE_ADDRESS = 32, INFINIBAND_GUID_SIZE = 8 };

/* Disk caches are keyed by this, so its recipe must never change. */
static struct rfs_hash hash_configuration(const union rfs_address *first_address)
{
    char machine[64] = "";
    char host[RFS_HOST_SIZE] = "";
    char text[sizeof(machine) + sizeof(host) + sizeof(struct rfs_address_text)];

    rfs_read_small_file("/etc/machine-id", machine, sizeof(machine));
    gethostname(host, sizeof(host) - 1);
    rfs_text_format(text, sizeof(text), "%s %s %s", machine, host,
                    rfs_address_text(first_address).text);
    return rfs_hash_of(text, strlen(text));
}

/* Zero unless the interface is a network card. Bridges, bonds and veths have no permanent address,
 * and tunnels make one up at each boot. */
static struct rfs_hash hash_permanent_address(int fd, const struct ifaddrs *interface)
{
    static const uint8_t zeros[LONGEST_HARDWARE_ADDRESS];
    const struct sockaddr_ll *link = (const void *)interface->ifa_addr;
    union {
        struct ethtool_perm_addr address;
        uint8_t room[sizeof(struct ethtool_perm_addr) + LONGEST_HARDWARE_ADDRESS];
    } answer = { .room = { 0 } };
    struct ifreq request = { .ifr_data = (void *)&answer };
    size_t start = 0;

    if (!link || link->sll_family != AF_PACKET ||
        (link->sll_hatype != ARPHRD_ETHER && link->sll_hatype != ARPHRD_INFINIBAND))
        return (struct rfs_hash){ 0 };
    answer.address.cmd = ETHTOOL_GPERMADDR;
    answer.address.size = LONGEST_HARDWARE_ADDRESS;
    rfs_text_format(request.ifr_name, sizeof(request.ifr_name), "%s", interface->ifa_name);
    if (ioctl(fd, SIOCETHTOOL, &request) || !memcmp(answer.address.data, zeros, sizeof(zeros)))
        return (struct rfs_hash){ 0 };
    /* Before the port's GUID comes a queue pair's number, which may change at a boot. */
    if (answer.address.size > INFINIBAND_GUID_SIZE)
        start = answer.address.size - INFINIBAND_GUID_SIZE;
    return rfs_hash_of(answer.address.data + start, answer.address.size - start);
}

/* A sum, because the cards come in no fixed order. Zero if there is none. */
static uint64_t sum_network_cards(void)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ifaddrs *interfaces;
    uint64_t sum = 0;

    if (fd < 0)
        return 0;
    if (getifaddrs(&interfaces) == 0) {
        for (const struct ifaddrs *each = interfaces; each; each = each->ifa_next) {
            struct rfs_hash hash = hash_permanent_address(fd, each);

            sum += rfs_hash_key(&hash);
        }
        freeifaddrs(interfaces);
    }
    close(fd);
    return sum;
}

/* Nothing on the disk can tell clones apart, since the state directory may be cloned too. Their
 * network cards do. A container that has none is told by its network namespace in this boot. */
struct rfs_server_identity rfs_server_identify(const union rfs_address *first_address)
{
    struct rfs_server_identity identity = { .shared = hash_configuration(first_address) };
    uint64_t cards = sum_network_cards();
    struct stat network = { 0 };
    char boot[64] = "";
    char text[256];

    if (!cards) {
        rfs_read_small_file("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
        stat("/proc/self/ns/net", &network);
    }
    rfs_text_format(text, sizeof(text), "%s %ju %s %ju", rfs_hash_text(&identity.shared).text,
                    (uintmax_t)cards, boot, (uintmax_t)network.st_ino);
    identity.own = rfs_hash_of(text, strlen(text));
    return identity;
}
