// A generated kernel. NVRTC 13.0 never finishes it if `global` uses __cvta_global_to_generic.
extern "C" __global__ void __launch_bounds__(256)
map(int64* table, char* scratch, const Words<28> words) {
  typedef uint32 Index;
  typedef int32 Offset;
  int64 const cell5 = table[words.at[5]];
  char* const place6 = global(words.at[4] + cell5);
  int64 const cell7 = table[words.at[8]];
  char* const place8 = global(words.at[7] + cell7);
  char* const place9 = global(words.at[9] + cell5);
  char* const place13 = global(words.at[11]);
  char* const place14 = global(words.at[12]);
  char* const place15 = global(words.at[13]);
  char* const place16 = global(words.at[14]);
  int64 const cell17 = table[words.at[16]];
  char* const place18 = global(words.at[15] + cell17);
  int64 const cell19 = table[words.at[18]];
  char* const place20 = global(words.at[17] + cell19);
  int64 const cell21 = table[words.at[20]];
  char* const place22 = global(words.at[19] + cell21);
  int64 const cell23 = table[words.at[22]];
  char* const place24 = global(words.at[21] + cell23);
  int64 const cell25 = table[words.at[24]];
  char* const place26 = global(words.at[23] + cell25);
  int64 const cell27 = table[words.at[26]];
  char* const place28 = global(words.at[25] + cell27);
  if (failed(table)) return;
  for (Index start = Index(blockIdx.x) * blockDim.x * 1 + threadIdx.x; start < Index(words.at[0]); start += gridDim.x * blockDim.x * 1) {
    {
      Index first[1][2];
      int lanes[1];
      bfloat16 loaded0[1][1] = {};
      bfloat16 loaded1[1][1] = {};
      bfloat16 loaded5[1][1] = {};
      {
        constexpr int pack = 0;
        const Index point1 = start + pack * blockDim.x;
        const Index outer2 = quotient(point1, words.at[1], words.at[2]);
        const Index at3 = (point1 - outer2 * Index(words.at[3]));
        const Index at4 = outer2;
        first[pack][0] = at4;
        first[pack][1] = at3;
        lanes[pack] = point1 < Index(words.at[0]) ? 1 : 0;
        if (lanes[pack] == 1) {
          {
            constexpr int lane = 0;
            load<2>(loaded0[pack][0], place6 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            load<2>(loaded1[pack][0], place8 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            load<2>(loaded5[pack][0], place9 + Offset(first[pack][0] * 2 + first[pack][1] * Index(words.at[10])));
          }
        }
      }
      {
        constexpr int pack = 0;
        bfloat16 stored6[1];
        bfloat16 stored7[1];
        bfloat16 stored8[1];
        bfloat16 stored9[1];
        bfloat16 stored10[1];
        bfloat16 stored11[1];
        bfloat16 stored12[1];
        bfloat16 stored13[1];
        float16 stored14[1];
        int32 stored15[1];
        {
          constexpr int lane = 0;
          bool live = lane < lanes[pack];
          const bfloat16 v10 = bfloat16{uint16(floats::nextafter_narrow(loaded0[pack][0], loaded1[pack][0]).bits)};
          const float16 v11 = to_float16(widen(loaded0[pack][0]));
          const int32 v12 = int32(to_signed<int32>(widen(loaded0[pack][0])));
          stored6[lane] = loaded0[pack][0];
          stored7[lane] = loaded1[pack][0];
          stored8[lane] = loaded0[pack][0];
          stored9[lane] = loaded0[pack][0];
          stored10[lane] = loaded0[pack][0];
          stored11[lane] = loaded5[pack][0];
          stored12[lane] = v10;
          stored13[lane] = loaded0[pack][0];
          stored14[lane] = v11;
          stored15[lane] = v12;
        }
        if (lanes[pack] == 1) {
          {
            constexpr int lane = 0;
            store<2>(stored6[0], place13 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored7[0], place14 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored8[0], place15 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored9[0], place16 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored10[0], place18 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored11[0], place20 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored12[0], place22 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored13[0], place24 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<2>(stored14[0], place26 + Offset(first[pack][0] * Index(words.at[6]) + first[pack][1] * 2));
          }
          {
            constexpr int lane = 0;
            store<4>(stored15[0], place28 + Offset(first[pack][0] * Index(words.at[27]) + first[pack][1] * 4));
          }
        }
      }
    }
  }
}
