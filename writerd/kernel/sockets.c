#include "writerd/kernel/sockets.h"

#include <linux/inet_diag.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MOST_CONNECTIONS_LISTED = 4096,
    REPLY_SIZE = 8192,
};

/* A request and its replies. The kernel answers within the calls, so none of them waits. */
struct diag_query {
    int fd;
    size_t size, used;
    _Alignas(struct nlmsghdr) char replies[REPLY_SIZE];
};

static void query_start(struct diag_query *query, int flags, void *request, size_t size)
{
    struct nlmsghdr header = {.nlmsg_len = (uint32_t)NLMSG_LENGTH(size),
                              .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                              .nlmsg_flags = (uint16_t)(NLM_F_REQUEST | flags)};
    struct iovec parts[] = {{&header, sizeof header}, {request, size}};
    query->fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    query->size = query->used = 0;
    if (query->fd >= 0)
        sendmsg(query->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
}

/* Copies the start of the next reply. False at the end, on an error, or if it is too short. */
static bool query_next(struct diag_query *query, void *reply, size_t size)
{
    if (query->used >= query->size && query->fd >= 0) {
        ssize_t got = recv(query->fd, query->replies, sizeof query->replies, 0);
        query->size = got > 0 ? (size_t)got : 0;
        query->used = 0;
    }
    if (query->used >= query->size)
        return false;
    const struct nlmsghdr *header = (const struct nlmsghdr *)(query->replies + query->used);
    if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY || header->nlmsg_len < NLMSG_LENGTH(size))
        return false;
    memcpy(reply, header + 1, size);
    query->used += NLMSG_ALIGN(header->nlmsg_len);
    return true;
}

static void query_end(struct diag_query *query)
{
    if (query->fd >= 0)
        close(query->fd);
}

/* Returns whether it is a UNIX socket. */
static bool find_unix_peer(uint32_t inode, uint64_t *peer)
{
    struct unix_diag_req request = {.sdiag_family = AF_UNIX,
                                    .udiag_ino = inode,
                                    .udiag_show = UDIAG_SHOW_PEER,
                                    .udiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    struct {
        struct unix_diag_msg socket;
        struct rtattr attribute;
        uint32_t peer;
    } reply;
    struct diag_query query;
    query_start(&query, 0, &request, sizeof request);
    bool found = query_next(&query, &reply, sizeof reply);
    query_end(&query);
    *peer = found && reply.attribute.rta_type == UNIX_DIAG_PEER ? reply.peer : 0;
    return found;
}

static bool find_connection(uint8_t family, uint32_t inode, struct inet_diag_msg *connection)
{
    struct inet_diag_req_v2 request = {.sdiag_family = family,
                                       .sdiag_protocol = IPPROTO_TCP,
                                       .idiag_states = 1 << TCP_ESTABLISHED};
    struct diag_query query;
    query_start(&query, NLM_F_DUMP, &request, sizeof request);
    bool found = false;
    for (int listed = 0; !found && listed < MOST_CONNECTIONS_LISTED &&
                         query_next(&query, connection, sizeof *connection);
         listed++)
        found = connection->idiag_inode == inode;
    query_end(&query);
    return found;
}

static uint64_t find_tcp_peer(const struct inet_diag_msg *ours)
{
    struct inet_diag_req_v2 request = {
        .sdiag_family = ours->idiag_family,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {.idiag_sport = ours->id.idiag_dport,
               .idiag_dport = ours->id.idiag_sport,
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    memcpy(request.id.idiag_src, ours->id.idiag_dst, sizeof request.id.idiag_src);
    memcpy(request.id.idiag_dst, ours->id.idiag_src, sizeof request.id.idiag_dst);
    struct inet_diag_msg theirs;
    struct diag_query query;
    query_start(&query, 0, &request, sizeof request);
    bool found = query_next(&query, &theirs, sizeof theirs);
    query_end(&query);
    /* If the peer is on another host, the kernel offers whatever listens on its port here. */
    return found && theirs.idiag_state != TCP_LISTEN ? theirs.idiag_inode : 0;
}

uint64_t sockets_find_peer(uint64_t inode)
{
    uint64_t peer;
    struct inet_diag_msg connection;
    if (find_unix_peer((uint32_t)inode, &peer))
        return peer;
    bool is_tcp = find_connection(AF_INET, (uint32_t)inode, &connection) ||
                  find_connection(AF_INET6, (uint32_t)inode, &connection);
    return is_tcp ? find_tcp_peer(&connection) : 0;
}
