-- Collects garbage under libbus-ghc, and prints the runtime's own account: test_runtimes.py
import Control.Monad (forM_, when)
import Foreign.C.Types (CInt (..))
import GHC.Stats
import System.Mem (performMajorGC)

foreign import ccall unsafe "tbus_ghc_open" traceCollections :: IO CInt
foreign import ccall unsafe "install_earlier_hook" installEarlierHook :: IO ()

main :: IO ()
main = do
  installEarlierHook
  statuses <- sequence [traceCollections, traceCollections]
  when (statuses /= [0, 0]) (fail (show statuses))
  forM_ [1 .. 5] $ \n -> do
    let numbers = [n .. 100000] :: [Integer]
    sum numbers + fromIntegral (length numbers) `seq` performMajorGC
  enabled <- getRTSStatsEnabled
  when enabled $ do
    stats <- getRTSStats
    print [ toInteger (gcs stats), toInteger (major_gcs stats), toInteger (gc_elapsed_ns stats)
          , toInteger (copied_bytes stats), toInteger (allocated_bytes stats) ]
