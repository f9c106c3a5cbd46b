/* Choosing the address on which other hosts can reach this one. */
#include "base/error.h"
#include "bootstrap/socket/socket.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>

static bool usable_address(const struct ifaddrs *entry, oh_address_t *address)
{
    if (!entry->ifa_addr || !(entry->ifa_flags & IFF_UP))
        return false;
    *address = (oh_address_t){.family = entry->ifa_addr->sa_family};
    if (address->family == AF_INET) {
        memcpy(address->bytes, &((const struct sockaddr_in *)entry->ifa_addr)->sin_addr, sizeof(struct in_addr));
        return true;
    }
    if (address->family != AF_INET6)
        return false;
    const struct in6_addr *v6 = &((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr;
    memcpy(address->bytes, v6, sizeof *v6);
    return !IN6_IS_ADDR_LINKLOCAL(v6); /* a link-local address needs a scope, which means nothing on another host */
}

static bool is_host_bridge(const char *name)
{
    return strncmp(name, "docker", 6) == 0 || strncmp(name, "virbr", 5) == 0 || strncmp(name, "br-", 3) == 0;
}

/* A higher score is better, and 0 is unusable. A NULL name asks for loopback. */
static int score(const struct ifaddrs *entry, const char *name)
{
    bool loopback = entry->ifa_flags & IFF_LOOPBACK;
    int kind;
    if (!name)
        kind = loopback;
    else if (*name && strcmp(name, "auto") != 0)
        kind = strcmp(name, entry->ifa_name) == 0;
    else
        kind = loopback ? 1 : is_host_bridge(entry->ifa_name) || !(entry->ifa_flags & IFF_RUNNING) ? 2 : 3;
    return kind ? 2 * kind + (entry->ifa_addr->sa_family == AF_INET) : 0;
}

onehop_status_t oh_interface_address(const char *name, oh_address_t *address)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return OH_SYSTEM_ERROR("list the network interfaces");
    char names[256] = " ";
    int best = 0;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        oh_address_t candidate;
        if (!usable_address(entry, &candidate))
            continue;
        if (score(entry, name) > best) {
            best = score(entry, name);
            *address = candidate;
        }
        char word[IFNAMSIZ + 2];
        snprintf(word, sizeof word, " %s ", entry->ifa_name);
        if (!strstr(names, word))
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s", word + 1);
    }
    freeifaddrs(entries);
    if (best)
        return ONEHOP_OK;
    return OH_ERROR(ONEHOP_ERR_INVALID,
                    "no interface \"%s\" is up with an address; set option interface (ONEHOP_INTERFACE) to one of:%s",
                    name ? name : "lo", names);
}

onehop_status_t oh_loopback_address(oh_address_t *address)
{
    return oh_interface_address(NULL, address);
}
