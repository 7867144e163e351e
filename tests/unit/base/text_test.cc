#include "core/base/text.h"

#include <limits>

#include "gtest/gtest.h"
#include "tests/unit/status_matchers.h"

namespace rowcall {
namespace {

TEST(Quote, KeepsPrintableTextAndEscapesTheRest) {
  EXPECT_EQ(Quote("café"), "\"café\"");
  EXPECT_EQ(Quote("a\nb\"\\"), R"("a\x0ab\"\\")");
  EXPECT_EQ(Quote("\xd0\xbf\xd1"), R"("п\xd1")");
  EXPECT_EQ(Quote("\xed\xa0\x80"), R"("\xed\xa0\x80")");
  EXPECT_EQ(Quote("\u2028"), R"("\xe2\x80\xa8")");
}

TEST(Quote, CutsLongText) {
  EXPECT_EQ(Quote(std::string(5000, 'x')),
            '"' + std::string(199, 'x') + "\"...");
}

TEST(Bytes, AreParsedWithBinaryAndDecimalUnits) {
  EXPECT_EQ(Must(ParseBytes("0")), 0);
  EXPECT_EQ(Must(ParseBytes("64KiB")), 65536);
  EXPECT_EQ(Must(ParseBytes("2Gi")), int64_t{2} << 30);
  EXPECT_EQ(Must(ParseBytes("1m")), 1 << 20);
  EXPECT_EQ(Must(ParseBytes("1.5 GB")), 1'500'000'000);
  for (const char* bad : {"", "-1", "nan", "MiB", "3 cows", "1e30"}) {
    EXPECT_THAT(ParseBytes(bad),
                Fails(absl::StatusCode::kInvalidArgument, "is not a size"));
  }
}

TEST(Bytes, AreFormatted) {
  EXPECT_EQ(FormatBytes(512), "512 B");
  EXPECT_EQ(FormatBytes(3 << 19), "1.5 MiB");
}

TEST(IntegerKeys, CoverSignedAndUnsigned) {
  EXPECT_EQ(ParseIntegerKey("18446744073709551615"), -1);
  EXPECT_EQ(ParseIntegerKey("-9223372036854775808"),
            std::numeric_limits<int64_t>::min());
  for (const char* bad : {"", "1.0", " 1", "+1", "18446744073709551616"}) {
    EXPECT_EQ(ParseIntegerKey(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace rowcall
