#include "server/reflection.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <set>
#include <string>

#include "core/base/status.h"
#include "grpc/reflection/v1/reflection.pb.h"
#include "server/blocking_service.h"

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
        grpc::StatusCode::NOT_FOUND);
    answer.mutable_error_response()->set_error_message("no such file or name");
  } else {
    std::set<const FileDescriptor*> added;
    AddFile(*file, added, answer);
  }
  return answer;
}

grpc::Status Converse(Gate& gate, const grpc::ServerContext& context,
                      grpc::ServerReaderWriter<Answer, Question>& stream) {
  if (const absl::Status status = gate.Authorize(context); !status.ok()) {
    return {static_cast<grpc::StatusCode>(status.code()),
            std::string(Message(status))};
  }
  Question question;
  while (stream.Read(&question) && stream.Write(Reflect(question))) {
  }
  return grpc::Status::OK;
}

}  // namespace

std::shared_ptr<grpc::Service> MakeReflectionService(Gate& gate) {
  auto service = std::make_shared<BlockingService>();
  // The two versions differ only in name.
  for (const char* name :
       {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    service->AddStream<Question, Answer>(
        name, [&gate](const grpc::ServerContext& context, auto& stream) {
          return Converse(gate, context, stream);
        });
  }
  return service;
}

}  // namespace rowcall
