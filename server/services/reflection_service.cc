// Server reflection. gRPC's own implementation cannot be made to ask for a
// token.

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <set>
#include <string>
#include <utility>

#include "core/base/status.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/services/responder.h"

namespace rowcall {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using Question = grpc::reflection::v1::ServerReflectionRequest;
using Answer = grpc::reflection::v1::ServerReflectionResponse;

// Adds `file`, then all that it imports.
void AddFile(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
             Answer& answer) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  file.CopyJsonNameTo(&proto);
  answer.mutable_file_descriptor_response()->add_file_descriptor_proto(
      proto.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) {
    AddFile(*file.dependency(i), added, answer);
  }
}

Answer Reflect(const Question& question) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  Answer answer;
  answer.set_valid_host(question.host());
  *answer.mutable_original_request() = question;

  const FileDescriptor* file = nullptr;
  if (question.has_list_services()) {
    for (const char* name :
         {"grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection",
          "rowcall.v1.EmbeddingService", "rowcall.v1.ShardService"}) {
      answer.mutable_list_services_response()->add_service()->set_name(name);
    }
    return answer;
  }
  if (question.has_all_extension_numbers_of_type()) {
    // None of these services' messages has extensions.
    const std::string& type = question.all_extension_numbers_of_type();
    if (pool.FindMessageTypeByName(type) != nullptr) {
      answer.mutable_all_extension_numbers_response()->set_base_type_name(type);
      return answer;
    }
  } else if (question.has_file_by_filename()) {
    file = pool.FindFileByName(question.file_by_filename());
  } else if (question.has_file_containing_symbol()) {
    file = pool.FindFileContainingSymbol(question.file_containing_symbol());
  }

  if (file == nullptr) {
    answer.mutable_error_response()->set_error_code(
        static_cast<int>(absl::StatusCode::kNotFound));
    answer.mutable_error_response()->set_error_message("no such file or name");
  } else {
    std::set<const FileDescriptor*> added;
    AddFile(*file, added, answer);
  }
  return answer;
}

// Lets tools such as grpcurl call the API without its .proto files.
class Reflection final : public GrpcResponder {
 public:
  Reflection(ServiceContext& context, Rpc& rpc) : GrpcResponder(context, rpc) {}

  void OnMessage(std::unique_ptr<Inbound> message) override {
    if (const absl::Status status = Reply(*message); !status.ok()) {
      rpc_.Finish(status);
    }
  }

  void OnLastMessage() override { rpc_.Finish(absl::OkStatus()); }

  void OnWritten() override {
    memory_.Force(0);
    rpc_.Read();
  }

  void Tick() override {
    if (context_.closing) rpc_.Finish(Unavailable("the server is stopping"));
  }

 private:
  absl::Status Reply(Inbound& message) {
    Question question;
    RETURN_IF_ERROR(message.Parse(question, memory_));
    codec::Message answer;
    answer.Append(Reflect(question));
    RETURN_IF_ERROR(memory_.Add(answer.size()));
    rpc_.Write(std::move(answer));
    return absl::OkStatus();
  }

  Reservation memory_{context_.messages};
};

}  // namespace

std::unique_ptr<Responder> RespondToReflection(ServiceContext& context,
                                               Rpc& rpc) {
  return std::make_unique<Reflection>(context, rpc);
}

}  // namespace rowcall
