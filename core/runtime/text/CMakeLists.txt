trtmc_library(trtmc_text trtmc third_party::json third_party::pcre2)
