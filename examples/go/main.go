// Ranks candidates for one user with a single request to any server of a cluster that serves a
// float32 table called "items". It uses nothing of Rowcall's but the .proto files.
//
//	ranker HOST:PORT
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"

	pb "ranker/rowcallpb"
)

// floats decodes the values of a float32 result.
func floats(result *pb.Result) []float32 {
	if result.Dtype != pb.DType_D_TYPE_FLOAT32 {
		log.Fatalf("the table holds %v, not float32", result.Dtype)
	}
	values := make([]float32, len(result.Data)/4)
	if err := binary.Read(bytes.NewReader(result.Data), binary.LittleEndian, values); err != nil {
		log.Fatal(err)
	}
	return values
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: ranker HOST:PORT")
	}
	// By default gRPC refuses replies above 4 MiB.
	largeReplies := grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(1 << 30))
	connection, err := grpc.Dial(os.Args[1], grpc.WithInsecure(), largeReplies)
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	history := []int64{0, 1, 5}
	candidates := []int64{3, 4, 7}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	reply, err := pb.NewEmbeddingServiceClient(connection).Lookup(ctx, &pb.LookupRequest{
		Queries: []*pb.Query{
			{Table: "items", Ids: history, Combiner: pb.Combiner_COMBINER_MEAN},
			{Table: "items", Ids: candidates},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// Both results come from the same version of the model.
	fmt.Println("version", reply.Version)
	user, rows := floats(reply.Results[0]), floats(reply.Results[1])
	for i, candidate := range candidates {
		var score float32
		for j, value := range user {
			score += value * rows[i*len(user)+j]
		}
		fmt.Println("item", candidate, "scores", score)
	}
}
