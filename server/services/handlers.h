// Each of these waits for one RPC, and adds its successor to `loop` when that
// arrives.

#ifndef ROWCALL_SERVER_SERVICES_HANDLERS_H_
#define ROWCALL_SERVER_SERVICES_HANDLERS_H_

#include "server/services/context.h"
#include "server/services/event_loop.h"

namespace rowcall {

void ListenForLookup(ServiceContext& context, EventLoop& loop);
void ListenForDescribe(ServiceContext& context, EventLoop& loop);
void ListenForExchange(ServiceContext& context, EventLoop& loop);

}  // namespace rowcall

#endif  // ROWCALL_SERVER_SERVICES_HANDLERS_H_
