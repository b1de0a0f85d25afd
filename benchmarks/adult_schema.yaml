# All of UCI Adult (Becker and Kohavi): the values that its description lists, and the ranges of
# the 1994 census survey, where age stops at 90, hours at 99 and gains at 99,999.
columns:
  age: {type: integer, min: 17, max: 90, decimal_mark: ".", nullable: false}
  workclass:
    type: category
    nullable: false
    values: [Private, Self-emp-not-inc, Self-emp-inc, Federal-gov, Local-gov, State-gov,
      Without-pay, Never-worked, "?"]
  fnlwgt: {type: integer, min: 0, max: 1500000, decimal_mark: ".", nullable: false}
  education:
    type: category
    nullable: false
    values: [Preschool, 1st-4th, 5th-6th, 7th-8th, 9th, 10th, 11th, 12th, HS-grad, Some-college,
      Assoc-voc, Assoc-acdm, Bachelors, Masters, Prof-school, Doctorate]
  education_num: {type: integer, min: 1, max: 16, decimal_mark: ".", nullable: false}
  marital_status:
    type: category
    nullable: false
    values: [Married-civ-spouse, Married-AF-spouse, Married-spouse-absent, Separated, Divorced,
      Widowed, Never-married]
  occupation:
    type: category
    nullable: false
    values: [Adm-clerical, Armed-Forces, Craft-repair, Exec-managerial, Farming-fishing,
      Handlers-cleaners, Machine-op-inspct, Other-service, Priv-house-serv, Prof-specialty,
      Protective-serv, Sales, Tech-support, Transport-moving, "?"]
  relationship:
    type: category
    nullable: false
    values: [Husband, Wife, Own-child, Other-relative, Not-in-family, Unmarried]
  race:
    type: category
    nullable: false
    values: [Amer-Indian-Eskimo, Asian-Pac-Islander, Black, Other, White]
  sex: {type: category, values: [Female, Male], nullable: false}
  capital_gain: {type: integer, min: 0, max: 99999, decimal_mark: ".", nullable: false}
  capital_loss: {type: integer, min: 0, max: 9999, decimal_mark: ".", nullable: false}
  hours_per_week: {type: integer, min: 1, max: 99, decimal_mark: ".", nullable: false}
  native_country:
    type: category
    nullable: false
    values: [Cambodia, Canada, China, Columbia, Cuba, Dominican-Republic, Ecuador, El-Salvador,
      England, France, Germany, Greece, Guatemala, Haiti, Holand-Netherlands, Honduras, Hong,
      Hungary, India, Iran, Ireland, Italy, Jamaica, Japan, Laos, Mexico, Nicaragua,
      Outlying-US(Guam-USVI-etc), Peru, Philippines, Poland, Portugal, Puerto-Rico, Scotland,
      South, Taiwan, Thailand, Trinadad&Tobago, United-States, Vietnam, Yugoslavia, "?"]
  income: {type: category, values: ["<=50K", ">50K"], nullable: false}
